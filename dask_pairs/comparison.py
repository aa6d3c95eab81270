"""`Comparison`, which `compare` returns."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Self

from dask_pairs.output.result_methods import ResultMethods
from dask_pairs.output.tabular_format import build_arrow_table
from dask_pairs.result import Result
from dask_pairs.scores import ScoreSelection

if TYPE_CHECKING:
    import pyarrow as pa


class Comparison(ResultMethods, dict[str, Result]):
    """A dict from candidate name to `Result`, in the order passed to `compare`."""

    @property
    def meets_requirements(self) -> bool:
        """Whether every candidate passed every requirement of `check_requirements`."""
        return all(result.meets_requirements for result in self.values())

    def check_requirements(self, expressions: str | Sequence[str], **parameters: object) -> Self:
        """As `Result.check_requirements`, for each candidate."""
        checked_comparison = copy(self)
        for name, result in self.items():
            checked_comparison[name] = result.check_requirements(expressions, **parameters)
        return checked_comparison

    def to_arrow(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> pa.Table:
        """Return an Arrow table with one row per candidate.

        Parameters
        ----------
        names, force_finite, finite_value, **parameters
            As for `Result.scores`.

        Returns
        -------
        pyarrow.Table
            The counts and scores. Counts that exceed int64 are exact decimals.
        """
        selection = ScoreSelection(names, force_finite, finite_value, parameters)
        return build_arrow_table(self._compute_scored_results(selection))

    def __repr__(self) -> str:
        rows = "".join(f"  {name!r}: {result!r},\n" for name, result in self.items())
        return f"Comparison({{\n{rows}}})"

"""`Pairwise`, which `pairwise` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.pairwise_data import ColumnPair, PairwiseData
from dask_pairs.output.json_format import Document
from dask_pairs.output.pairwise_view import PairwiseView
from dask_pairs.output.result_methods import FileMethods, check_plot_extra
from dask_pairs.scores import ScoreSelection, get_score

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from dask_pairs.result import Result

__all__ = ["Pairwise"]


class Pairwise(PairwiseData["Result"], FileMethods):
    """The agreement of each of some clusterings with each other one.

    `pairwise[truth, pred]` is the `Result` of two columns, in either order.

    Attributes
    ----------
    columns : tuple of str
        The names of the clusterings, in the order of the matrix rows and columns.
    """

    def __getitem__(self, pair: ColumnPair) -> Result:
        truth, pred = pair
        return self.results[str(truth), str(pred)]

    @property
    def meets_requirements(self) -> bool:
        """Whether every pair passed every requirement of `check_requirements`."""
        return all(result.meets_requirements for result in self.results.values())

    def matrix(
        self,
        name: str = "adjusted_rand",
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> NDArray[np.float64]:
        """Compute one score for all pairs.

        Parameters
        ----------
        name, force_finite, finite_value, **parameters
            As for `Result.score`.

        Returns
        -------
        numpy.ndarray
            Element [i, j] has `columns[i]` as the truth and `columns[j]` as the prediction.
        """
        name = get_score(name).name
        selection = ScoreSelection([name], force_finite, finite_value, parameters)
        return PairwiseView(self, selection).build_matrix(name)

    def check_requirements(self, expressions: str | Sequence[str], **parameters: object) -> Self:
        """As `Result.check_requirements`, for each ordered pair of distinct columns."""
        checked_results = {
            pair: self[pair].check_requirements(expressions, **parameters)
            for pair in self.list_pairs()
        }
        return type(self)(self.columns, {**self.results, **checked_results})

    def to_dict(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> Document:
        """Return the object that `--format json` prints. The arguments are as for `Result`."""
        selection = ScoreSelection(names, force_finite, finite_value, parameters)
        return PairwiseView(self, selection).encode_document()

    def plot(
        self, name: str = "adjusted_rand", *, ax: Axes | None = None, **parameters: object
    ) -> Axes:
        """Draw the matrix of the score `name` on `ax` or a new figure, and return the axes."""
        check_plot_extra()
        from dask_pairs.output.axes_plots import plot_matrix

        score = get_score(name)
        view = PairwiseView(self, ScoreSelection([score.name], True, np.nan, parameters))
        return plot_matrix(view.build_matrix(score.name), self.columns, score.title, ax)

    def _build_dataframe(self, selection: ScoreSelection) -> pd.DataFrame:
        import pandas as pd

        records = PairwiseView(self, selection).build_score_records()
        return pd.DataFrame(records).set_index(["truth", "pred"])

    def _create_view(self, selection: ScoreSelection) -> PairwiseView:
        return PairwiseView(self, selection)

    def __repr__(self) -> str:
        return f"<Pairwise columns={list(self.columns)!r}>"

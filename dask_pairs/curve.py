"""`Curve`, which `sweep` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dask_pairs.errors import InputError, UndefinedScoreError
from dask_pairs.model.curve_data import CurveData, CurvePoint
from dask_pairs.model.options import Path
from dask_pairs.model.summary import Pairs
from dask_pairs.output.curve_view import CurveView
from dask_pairs.output.result_methods import FileMethods, check_plot_extra
from dask_pairs.scores import ScoreSelection, validate_parameters
from dask_pairs.scores.vectorized import (
    DEFAULT_BEST_SCORE,
    compute_curve_scores,
    validate_best_score,
)

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.axes import Axes

__all__ = ["Curve", "CurvePoint"]


class Curve(CurveData, FileMethods):
    """The agreement with the truth at each threshold, from the most to the least restrictive.

    `len(curve)` is the number of thresholds.

    Attributes
    ----------
    n : int
        The number of scored items.
    rules : mapping of str to int
        The number of items that each null, noise, ignore or unmatched rule affected.
    run : Run
        The inputs, options and execution statistics.
    """

    def best(self, name: str = DEFAULT_BEST_SCORE, **parameters: object) -> CurvePoint:
        """Return the threshold with the highest value of a score. Ties select the strictest.

        Parameters
        ----------
        name : str, default "pair_f"
            The name or alias of a pair or B-cubed score.
        **parameters
            `beta`, for `pair_f` and `bcubed_f`.

        Returns
        -------
        CurvePoint
            The threshold, with its pair counts and scores.

        Raises
        ------
        InputError
            If the curve is empty or lacks the score, or a parameter is invalid.
        UndefinedScoreError
            If the score is undefined at every threshold.
        """
        score = validate_best_score(name)
        selection = ScoreSelection(parameters=validate_parameters([score], parameters))
        if not len(self):
            raise InputError("The curve has no thresholds, because no edge joins two items.")
        if (row := CurveView(self, selection, name).best_row) is None:
            raise UndefinedScoreError(
                f"{score.name} is undefined at every threshold: {score.undefined}."
            )
        columns = self.columns.take(slice(row, row + 1))
        scores = compute_curve_scores(self, columns, selection)
        return CurvePoint(
            columns.threshold.item(),
            Pairs._make(count.item() for count in self.count_pairs(columns)),
            columns.clusters.item(),
            columns.largest.item(),
            {key: values.item() for key, values in scores.items()},
        )

    def to_arrow(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> pa.Table:
        """Return an Arrow table with one row per threshold.

        Parameters
        ----------
        names : str or sequence of str, optional
            The scores. By default, all pair and B-cubed scores.
        force_finite, finite_value, **parameters
            As for `Result.scores`.

        Returns
        -------
        pyarrow.Table
            The columns threshold, yy, yn, ny, nn, the scores, clusters and largest.
        """
        selection = ScoreSelection(names, force_finite, finite_value, parameters)
        return CurveView(self, selection).build_arrow_table()

    def plot(
        self,
        names: str | Sequence[str] | None = None,
        *,
        ax: Axes | None = None,
        **parameters: object,
    ) -> Axes:
        """Draw the scores `names` by threshold on `ax` or a new figure, and return the axes."""
        check_plot_extra()
        from dask_pairs.output.axes_plots import plot_curve_scores

        return plot_curve_scores(CurveView(self, ScoreSelection(names, parameters=parameters)), ax)

    def report(
        self,
        path: Path,
        names: str | Sequence[str] | None = None,
        best: str = DEFAULT_BEST_SCORE,
    ) -> None:
        """As `Result.report`, with a mark at the threshold that maximizes the score `best`."""
        from dask_pairs.output.html_report import write_report

        write_report(CurveView(self, ScoreSelection(names), best), path)

    def _build_dataframe(self, selection: ScoreSelection) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(CurveView(self, selection).compute_columns(slice(None)))

    def _create_view(self, selection: ScoreSelection) -> CurveView:
        return CurveView(self, selection)

    def __repr__(self) -> str:
        return f"<Curve n={self.n:,} thresholds={len(self):,}>"

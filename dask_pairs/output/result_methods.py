"""The output methods that `Result`, `Comparison`, `Slices`, `Curve` and `Pairwise` inherit."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from dask_pairs.errors import import_extra
from dask_pairs.model.options import Path, check_extension
from dask_pairs.output.json_format import Document, encode_results
from dask_pairs.output.result_view import ResultView
from dask_pairs.output.scored_result import ResultOrComparison, ScoredResults, score_results
from dask_pairs.output.view import View
from dask_pairs.scores import ScoreSelection

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PLOT_SCORES = ("hubert_gamma", "adjusted_rand", "pair_precision", "pair_recall", "bcubed_f")


class DataFrameMethods(ABC):
    """Converts the scores to a pandas DataFrame."""

    def to_pandas(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> pd.DataFrame:
        """Return a row of counts and scores for each candidate, slice, threshold or column pair.

        The arguments are as for `Result.scores`.
        """
        import_extra("pandas", "pandas", "to_pandas")
        return self._build_dataframe(ScoreSelection(names, force_finite, finite_value, parameters))

    @abstractmethod
    def _build_dataframe(self, selection: ScoreSelection) -> pd.DataFrame: ...


class FileMethods(DataFrameMethods):
    """Writes a result file, an HTML report or a terminal table."""

    def save(self, path: Path) -> None:
        """Write a JSON result file atomically. `load` computes scores from it without the data.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced.

        Raises
        ------
        InputError
            If `path` cannot be written, or has the extension of another format.
        """
        check_extension(path, "JSON")
        self._create_view(ScoreSelection()).write_result_file(path)

    def report(self, path: Path, names: str | Sequence[str] | None = None) -> None:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced.
        names : str or sequence of str, optional
            The scores to display. By default, those of the terminal table.

        Raises
        ------
        InputError
            If `path` cannot be written or has the extension of another format.
        """
        from dask_pairs.output.html_report import write_report

        write_report(self._create_view(ScoreSelection(names)), path)

    def __str__(self) -> str:
        stream = io.StringIO()
        self._create_view(ScoreSelection()).write_output("table", stream)
        return stream.getvalue().rstrip("\n")

    def _repr_html_(self) -> str:
        from dask_pairs.output.html_report import render_html

        return render_html("notebook.html", self._create_view(ScoreSelection()))

    @abstractmethod
    def _create_view(self, selection: ScoreSelection) -> View: ...


class ScoreTableMethods(DataFrameMethods):
    """The pandas and Matplotlib methods of `Result`, `Comparison` and `Slices`."""

    _index_name = "candidate"

    def plot(
        self,
        names: str | Sequence[str] = _PLOT_SCORES,
        *,
        ax: Axes | None = None,
        **parameters: object,
    ) -> Axes:
        """Draw the scores `names` as bars on `ax` or a new figure, and return the axes.

        An undefined score has no bar. Raises MissingExtraError without the `report` extra.
        """
        check_plot_extra()
        from dask_pairs.output.axes_plots import plot_scores

        selection = ScoreSelection(names, parameters=parameters)
        return plot_scores(self._compute_scored_results(selection), ax)

    def _compute_scored_results(self, selection: ScoreSelection) -> ScoredResults:
        return score_results(cast(ResultOrComparison, self), selection)

    def _build_dataframe(self, selection: ScoreSelection) -> pd.DataFrame:
        from dask_pairs.output.dataframe_format import build_score_dataframe

        return build_score_dataframe(self._compute_scored_results(selection), self._index_name)


class ResultMethods(ScoreTableMethods, FileMethods):
    """The output methods of `Result` and `Comparison`."""

    def to_dict(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> Document:
        """Return the object that `--format json` prints.

        Parameters
        ----------
        names, force_finite, finite_value, **parameters
            As for `Result.scores`.

        Returns
        -------
        dict
            JSON values only. A comparison is ``{"candidates": {name: object}}``.
        """
        selection = ScoreSelection(names, force_finite, finite_value, parameters)
        return encode_results(self._compute_scored_results(selection))

    def _create_view(self, selection: ScoreSelection) -> View:
        return ResultView(cast(ResultOrComparison, self), selection)


def check_plot_extra() -> None:
    """Raise MissingExtraError if matplotlib, which the `plot` methods require, is not installed."""
    import_extra("matplotlib", "report", "A plot")

"""Draws on Matplotlib axes in the caller's style, for the `plot` methods."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dask_pairs.output.curve_view import CurveView
from dask_pairs.output.scored_result import ScoredResult, ScoredResults, get_score_names
from dask_pairs.output.value_formatting import format_score, format_short_label

_MAX_ANNOTATED_COLUMNS = 12
_MAX_POINT_COUNT = 2000
_GROUP_HEIGHT = 0.8


def plot_scores(results: ScoredResults, axes: Axes | None) -> Axes:
    """Plot a bar for each score, grouped by candidate or slice if `results` is a comparison."""
    axes, candidates = axes or _create_axes(), results.candidates
    names = get_score_names(candidates)
    if results.is_comparison:
        labels = [format_short_label(candidate.label) for candidate in candidates]
        for index, name in enumerate(names):
            height = _GROUP_HEIGHT / len(names)
            offsets = np.arange(len(labels)) + (index + 0.5) * height - _GROUP_HEIGHT / 2
            lengths = [_get_bar_length(candidate, name) for candidate in candidates]
            axes.barh(offsets, lengths, height, label=name)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    else:
        labels = names
        axes.barh(range(len(names)), [_get_bar_length(candidates[0], name) for name in names])
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="Score", ylim=(len(labels) - 0.5, -0.5))
    return axes


def plot_matrix(
    matrix: NDArray[np.float64], columns: Sequence[str], title: str, axes: Axes | None
) -> Axes:
    """Plot `matrix` as a heat map. A cell with NaN is blank."""
    axes, labels = axes or _create_axes(), [format_short_label(column) for column in columns]
    image = axes.imshow(matrix, cmap="Blues")
    axes.figure.colorbar(image, ax=axes)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_xticks(range(len(labels)), labels, parse_math=False, rotation=90)
    axes.set(title=title, xlabel="Prediction", ylabel="Truth")
    intensities = np.asarray(image.norm(matrix))
    for (row, column), value in np.ndenumerate(matrix):
        if len(labels) <= _MAX_ANNOTATED_COLUMNS and np.isfinite(value):
            color = "white" if intensities[row, column] > 0.6 else "black"
            text = format_score(float(value), 2)
            axes.text(column, row, text, ha="center", va="center", color=color, size="small")
    return axes


def plot_curve_scores(view: CurveView, axes: Axes | None) -> Axes:
    """Plot each score against the threshold, at evenly spaced rows and the best one."""
    axes, rows = axes or _create_axes(), view.sample_rows(_MAX_POINT_COUNT)
    thresholds = view.curve.columns.threshold[rows]
    for name, values in view.display_view.compute_scores(rows).items():
        marker = "." if len(rows) == 1 else None
        axes.plot(thresholds, values, label=name, drawstyle="steps-post", marker=marker)
    axes.set(xlabel="Threshold", ylabel="Score")
    axes.legend(frameon=False)
    return axes


def _get_bar_length(scored_result: ScoredResult, score_name: str) -> float:
    value = scored_result.get_value(score_name)
    return np.nan if value is None else float(value)


def _create_axes() -> Axes:
    # A notebook displays only the figures that pyplot manages.
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()

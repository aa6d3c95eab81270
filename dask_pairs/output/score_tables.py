"""Builds the display tables of scores, intervals and requirements."""

from collections.abc import Iterable, Sequence

from dask_pairs.model.intervals import Estimate
from dask_pairs.model.labels import get_label_sort_key
from dask_pairs.output.display_options import DisplayOptions
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.scored_result import ScoredResult, get_ranking_score, get_score_names
from dask_pairs.output.value_formatting import escape_control_characters, format_score
from dask_pairs.scores import get_score


def build_score_table(scored_result: ScoredResult) -> DisplayTable:
    header = ["", "Estimate" if scored_result.result.sample else "Value"]
    header += (
        (f"{scored_result.confidence} low", f"{scored_result.confidence} high")
        if scored_result.confidence
        else ()
    )
    rows = [
        (
            name,
            scored_result.format_value(name, 6),
            *_format_estimate(scored_result.estimates.get(name))[1:],
        )
        for name in (*scored_result.scores.values, *scored_result.scores.not_computed)
    ]
    rows = [row[: len(header)] for row in rows]
    return DisplayTable(
        "Scores", tuple(header), rows, _build_footnotes([scored_result], DisplayOptions())
    )


def build_ranking_table(
    ranked_results: Sequence[ScoredResult], display: DisplayOptions
) -> DisplayTable:
    name = get_ranking_score(ranked_results)
    title = f"Scores, best first by {display.format_score_name(name)}" if name else "Scores"
    return _build_score_matrix(title, "Candidate", ranked_results, display)


def build_slice_table(
    scored_result: ScoredResult,
    display: DisplayOptions,
    max_rows: int | None = None,
    suffix: str = "",
) -> DisplayTable:
    slices = sort_slices_by_size(scored_result)[:max_rows]
    title = f"Slices{suffix}, largest first"
    if len(slices) < len(scored_result.slices):
        title += f" ({len(slices)} of {len(scored_result.slices):,}; other formats list all)"
    return _build_score_matrix(title, "Slice", slices, display)


def sort_slices_by_size(scored_result: ScoredResult) -> list[ScoredResult]:
    """Return the slices of `scored_result` by descending item count, then by label."""
    return sorted(
        scored_result.slices,
        key=lambda scored_slice: (-scored_slice.result.n, get_label_sort_key(scored_slice.label)),
    )


def build_interval_table(candidates: Sequence[ScoredResult]) -> DisplayTable:
    rows = [
        (scored_result.name, name, *_format_estimate(estimate))
        for scored_result in candidates
        for name, estimate in scored_result.estimates.items()
    ]
    header = ("Candidate", "Score", "Value", "Low", "High")
    return DisplayTable("Confidence intervals", header, rows, _describe_levels(candidates), 2)


def build_difference_table(candidates: Sequence[ScoredResult]) -> DisplayTable:
    rows = [
        (f"{scored_result.name} - {scored_result.baseline_name}", name, *_format_estimate(estimate))
        for scored_result in candidates
        for name, estimate in scored_result.differences.items()
    ]
    header = ("Candidates", "Score", "Difference", "Low", "High")
    return DisplayTable("Paired differences", header, rows, _describe_levels(candidates), 2)


def build_requirement_table(candidates: Sequence[ScoredResult]) -> DisplayTable:
    keys = ("Candidate",) if len(candidates) > 1 else ()
    rows, reasons = [], dict[str, None]()
    for scored_result in candidates:
        for expression, passed, value, reason in scored_result.result.requirements:
            cells = "no value" if value is None else format_score(value, 6)
            outcome = "passed" if passed else "FAILED"
            rows.append((*(scored_result.name for _ in keys), expression, cells, outcome))
            reasons |= {escape_control_characters(reason): None} if reason else {}
    header = (*keys, "Requirement" if keys else "", "Value", "Outcome")
    return DisplayTable("Requirements", header, rows, (*reasons,), 1 + len(keys))


def _build_score_matrix(
    title: str, key: str, results: Sequence[ScoredResult], display: DisplayOptions
) -> DisplayTable:
    """Return the scores of each of `results`, with the item counts of slices, or if they differ."""
    names = get_score_names(results)
    has_counts = key == "Slice" or len({other_result.result.n for other_result in results}) > 1
    header = (key, *["Items"] * has_counts, *map(display.format_score_name, names))
    rows = [
        (
            scored_result.name,
            *[f"{scored_result.result.n:,}"] * has_counts,
            *map(scored_result.format_value, names),
        )
        for scored_result in results
    ]
    return DisplayTable(title, header, rows, _build_footnotes(results, display)).to_portrait()


def _format_estimate(estimate: Estimate | None) -> tuple[str, ...]:
    return tuple(format_score(value, 6) for value in estimate) if estimate else ("", "", "")


def _describe_levels(candidates: Iterable[ScoredResult]) -> tuple[str]:
    levels = dict.fromkeys(
        scored_result.confidence for scored_result in candidates if scored_result.confidence
    )
    return (f"Confidence level: {', '.join(levels)}.",)


def _build_footnotes(results: Iterable[ScoredResult], display: DisplayOptions) -> tuple[str, ...]:
    """Return one footnote per unit, and per reason for which scores are undefined or missing."""
    names_by_note: dict[str, dict[str, None]] = {}
    for scores in (scored_result.scores for scored_result in results):
        for name, condition in scores.undefined.items():
            note = f"undefined when {condition} (counted as {scores.values[name]})."
            names_by_note.setdefault(note, {})[name] = None
        for name, message in scores.not_computed.items():
            names_by_note.setdefault(f"not computed. {message}", {})[name] = None
        for name in scores.values:
            notes = [f"in {scores.units[name]}"] if name in scores.units else []
            if notes := notes + ["lower is better"] * (get_score(name).higher_is_better is False):
                names_by_note.setdefault(f"{'; '.join(notes)}.", {})[name] = None
    return tuple(
        escape_control_characters(f"{', '.join(map(display.format_score_name, names))}: {note}")
        for note, names in names_by_note.items()
    )

"""Computes the sentences with which the terminal output and the report begin."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dask_pairs.model.explanation import WORST_CLUSTER_COUNT
from dask_pairs.model.result_data import ResultData
from dask_pairs.model.summary import Pairs
from dask_pairs.output.display_options import DisplayOptions
from dask_pairs.output.scored_result import ScoredResult, get_ranking_score
from dask_pairs.output.value_formatting import (
    format_count,
    format_label,
    format_percentage,
    format_score,
)


class Finding(NamedTuple):
    """A sentence. `headline` is emphasized, and is empty in a note on the other findings."""

    headline: str
    detail: str = ""
    is_failure: bool = False


def describe_pair_errors(pairs: Pairs, is_estimate: bool = False) -> Iterator[Finding]:
    groups = {"split": "that belong together", "merged": "predicted together"}
    for verb, count in ("split", pairs.yn), ("merged", pairs.ny):
        if not count:
            yield Finding(f"No pair{' of the sample' * is_estimate} is wrongly {verb}.")
            continue
        subject = f"{'About ' * is_estimate}{count:,} {'pair is' if count == 1 else 'pairs are'}"
        pair_count = pairs.yy + count
        detail = f": {format_percentage(count, pair_count)} of the {pair_count:,} {groups[verb]}."
        yield Finding(f"{subject} wrongly {verb}", detail)


def describe_result(result: ResultData) -> Iterator[Finding]:
    """Yield the pair errors, and the share of them that the worst clusters cause."""
    yield from describe_pair_errors(result.pairs, result.sample is not None)
    for verb, side, clusters, total in (
        ("split", "true", result.splits[:WORST_CLUSTER_COUNT], result.pairs.yn),
        ("merged", "predicted", result.merges[:WORST_CLUSTER_COUNT], result.pairs.ny),
    ):
        if clusters:
            fraction_text = format_percentage(
                sum(cluster.wrong_pairs for cluster in clusters), total
            )
            subject = f"{len(clusters)} worst {side} clusters account"
            subject = subject if len(clusters) > 1 else f"worst {side} cluster accounts"
            yield Finding("", f"The {subject} for {fraction_text} of the wrongly {verb} pairs.")
    if not result.sample:
        count, total = result.summary.exact, result.truth_clusters.number
        percentage = format_percentage(count, total)
        fraction_text = f"{count:,} of {format_count(total, 'true cluster')} ({percentage})"
        yield Finding("", f"{fraction_text} {'is' if count == 1 else 'are'} reproduced exactly.")
    if result.weights:
        yy, yn, ny, _ = result.weights.pairs
        split_text, merged_text = format_percentage(yn, yy + yn), format_percentage(ny, yy + ny)
        yield Finding(
            "", f"By weight, {split_text} of the pairs are split and {merged_text} are merged."
        )


def describe_best_candidate(
    ranked_results: Sequence[ScoredResult], display: DisplayOptions
) -> Iterator[Finding]:
    """Yield the best of `ranked_results`, and whether the interval excludes zero."""
    name = get_ranking_score(ranked_results)
    if name is None or len(ranked_results) < 2 or ranked_results[0].get_value(name) is None:
        return
    best_result, second_result, *_ = ranked_results
    title, value = display.format_score_name(name), best_result.format_value(name)
    if best_result.get_value(name) == second_result.get_value(name):
        yield Finding(
            f"{best_result.name} and {second_result.name} tie on {title}", f", at {value}."
        )
    else:
        detail = (
            f", with {value} against {second_result.format_value(name)} for {second_result.name}."
        )
        yield Finding(f"{best_result.name} leads on {title}", detail)
    # The baseline has no differences of its own.
    compared_result = best_result if best_result.baseline_name else second_result
    if difference := compared_result.differences.get(name):
        value, low, high = map(format_score, difference)
        conclusion = "excludes zero, so the difference is unlikely to be chance"
        if difference.low <= 0 <= difference.high:
            conclusion = "includes zero, so the difference may be chance"
        interval = f"Its {compared_result.confidence} interval, {low} to {high}, {conclusion}."
        yield Finding(
            "",
            f"{compared_result.name} minus {compared_result.baseline_name} is {value}. {interval}",
        )
    elif not any(
        scored_result.baseline_name or scored_result.result.weights
        for scored_result in ranked_results
    ):
        hint = f"Score with {display.format_option_name('baseline')} for one."
        yield Finding("", f"The difference has no confidence interval. {hint}")


def describe_requirements(candidates: Sequence[ScoredResult]) -> Iterator[Finding]:
    outcomes = [
        (scored_result, requirement_outcome)
        for scored_result in candidates
        for requirement_outcome in scored_result.result.requirements
    ]
    if failures := [
        outcome.expression + f" for {scored_result.name}" * (len(candidates) > 1)
        for scored_result, outcome in outcomes
        if not outcome.passed
    ]:
        headline = f"{len(failures):,} of {format_count(len(outcomes), 'requirement')} failed"
        detail = f": {', '.join(failures[:3])}{' and more' * (len(failures) > 3)}."
        yield Finding(headline, detail, is_failure=True)
    elif outcomes:
        yield Finding("Every requirement passed.")


def describe_scope(result: ResultData, display: DisplayOptions) -> Iterator[Finding]:
    """Yield the remarks that qualify the scores of `result`."""
    if weights := result.weights:
        column, total = format_label(weights.column), f"{weights.total:,.6g}"
        yield Finding("", f"Scores are weighted by {column} (total {total}). Counts are not.")
    if result.sample:
        sample = format_count(result.truth_clusters.number, "cluster")
        sample += f", drawn by {result.sample.design}"
        yield Finding("", f"Scores and pair counts are estimates from a truth sample of {sample}.")
    elif result.omits_unmatched_items:
        yield Finding("", "The scores cover the matched items only.")
        if result.rules["pred_only"]:
            option = display.format_option_name("truth_sample")
            yield Finding("", f"If the truth is a sample, they are biased: use {option}.")

"""Results with their computed scores: the input of every output format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dask_pairs.errors import UndefinedScoreError
from dask_pairs.model.labels import Label
from dask_pairs.model.result_data import ResultData
from dask_pairs.output.value_formatting import format_label, format_score, format_short_label
from dask_pairs.scores import ScoreSelection, ScoreValues, get_score
from dask_pairs.scores.estimation import (
    Estimates,
    compute_differences,
    compute_estimates,
    compute_result_scores,
)

type ResultOrComparison = ResultData | Mapping[str, ResultData]


@dataclass(frozen=True)
class ScoredResult:
    """A candidate or a slice, with the values of the selected scores."""

    label: Label
    """The candidate name, the slice label, or outside a comparison the name of the prediction."""
    result: ResultData
    scores: ScoreValues
    slices: list[ScoredResult]
    estimates: Estimates
    differences: Estimates

    @property
    def name(self) -> str:
        return format_short_label(self.label)

    @property
    def baseline_name(self) -> str | None:
        interval_data = self.result.intervals
        return (
            format_short_label(interval_data.baseline.name)
            if interval_data and interval_data.baseline
            else None
        )

    @property
    def confidence(self) -> str:
        """A level such as "95%", or "" for a result without intervals."""
        return (
            f"{100 * interval_data.confidence:g}%"
            if (interval_data := self.result.intervals)
            else ""
        )

    def get_value(self, score_name: str) -> float | None:
        """Return the value of `score_name`, or None if it is undefined or not computed."""
        return None if score_name in self.scores.undefined else self.scores.values.get(score_name)

    def format_value(self, score_name: str, digit_count: int = 4) -> str:
        """Return the rounded value of `score_name`, "undefined" or "not computed"."""
        if (value := self.get_value(score_name)) is not None:
            return format_score(value, digit_count)
        return "undefined" if score_name in self.scores.undefined else "not computed"


@dataclass(frozen=True)
class ScoredResults:
    """The scored candidates. Unless `is_comparison`, there is exactly one."""

    candidates: list[ScoredResult]
    is_comparison: bool


def score_results(results: ResultOrComparison, selection: ScoreSelection) -> ScoredResults:
    """Compute the scores of `selection` for each candidate and slice of `results`.

    An UndefinedScoreError names the candidate and slice in which it occurred.
    """

    def score_result(label: Label, result: ResultData, prefix: str, is_slice: bool) -> ScoredResult:
        try:
            # A slice has no table, so its matching scores are recorded as not computed.
            scores = compute_result_scores(result, selection, skip_unavailable=is_slice)
        except UndefinedScoreError as error:
            raise UndefinedScoreError(f"{prefix}{error}") from None
        slices = [
            score_result(key, slice_result, f"{prefix}Slice {format_label(key)}: ", is_slice=True)
            for key, slice_result in result.slices.items()
        ]
        intervals = compute_estimates(result, selection), compute_differences(result, selection)
        return ScoredResult(label, result, scores, slices, *intervals)

    if isinstance(results, ResultData):
        scored_result = score_result(results.run.pred, results, "", is_slice=False)
        return ScoredResults([scored_result], is_comparison=False)
    candidates = [
        score_result(name, result, f"Candidate {format_label(name)}: ", is_slice=False)
        for name, result in results.items()
    ]
    return ScoredResults(candidates, is_comparison=True)


def get_score_names(results: Iterable[ScoredResult]) -> list[str]:
    return list(
        dict.fromkeys(name for scored_result in results for name in scored_result.scores.values)
    )


def get_ranking_score(results: Iterable[ScoredResult]) -> str | None:
    """Return the name of the first computed score whose `higher_is_better` is not None."""
    names = get_score_names(results)
    return next((name for name in names if get_score(name).higher_is_better is not None), None)


def rank_candidates(candidates: Sequence[ScoredResult]) -> list[ScoredResult]:
    """Sort `candidates` stably by the ranking score: best first, undefined values last."""
    if (score_name := get_ranking_score(candidates)) is None:
        return list(candidates)
    sign = -1 if get_score(score_name).higher_is_better else 1

    def get_sort_key(candidate: ScoredResult) -> tuple[bool, float]:
        value = candidate.get_value(score_name)
        return value is None, sign * (value or 0)

    return sorted(candidates, key=get_sort_key)

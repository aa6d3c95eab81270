"""The view of a result or a comparison."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

from dask_pairs.model.options import Path
from dask_pairs.model.result_data import ResultData, add_worst_clusters
from dask_pairs.output import count_tables, findings, score_tables
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.json_format import encode_results, format_json
from dask_pairs.output.result_file import write_result_file
from dask_pairs.output.scored_result import (
    ResultOrComparison,
    ScoredResult,
    ScoredResults,
    rank_candidates,
    score_results,
)
from dask_pairs.output.tabular_format import Record, format_csv, iter_records
from dask_pairs.output.value_formatting import format_count, format_label, format_run_text
from dask_pairs.output.view import View
from dask_pairs.scores import DISPLAY_SCORES, ScoreSelection

_MAX_SLICE_ROWS = 30


@dataclass(frozen=True)
class ResultView(View):
    report_template = "result.html"

    results: ResultOrComparison
    selection: ScoreSelection

    @property
    def is_comparison(self) -> bool:
        return isinstance(self.results, Mapping)

    @property
    def sources(self) -> list[ResultData]:
        return [scored_result.result for scored_result in self.candidates]

    @cached_property
    def candidates(self) -> list[ScoredResult]:
        """The results with the scores to display, best first."""
        selection = replace(self.selection, names=self.selection.names or DISPLAY_SCORES)
        return rank_candidates(self._score_results(selection).candidates)

    def write_result_file(self, path: Path) -> None:
        # The file has more default scores than the table; an undefined one must not raise.
        force_finite = self.selection.force_finite or self.selection.names is None
        selection = replace(self.selection, force_finite=force_finite)
        write_result_file(self._score_results(selection), path)

    def to_report_view(self) -> Self:
        view = super().to_report_view()
        # This sets the cached property, so that the report reuses the computed scores.
        vars(view)["candidates"] = [
            replace(scored_result, result=add_worst_clusters(scored_result.result))
            for scored_result in self.candidates
        ]
        return view

    def iter_json(self) -> Iterator[str]:
        yield format_json(encode_results(self._score_results(self.selection)))

    def iter_csv(self) -> Iterator[str]:
        records: list[Record] = []
        for scored_result in self._score_results(self.selection).candidates:
            keys: Record = (
                {"candidate": format_label(scored_result.label)} if self.is_comparison else {}
            )
            records += iter_records(scored_result, keys)
        yield format_csv(records)

    def format_heading(self) -> str:
        if not self.is_comparison:
            return super().format_heading()
        truth = ", ".join(dict.fromkeys(format_run_text(run.truth) for run in self.runs))
        return f"{format_count(len(self.runs), 'candidate')} scored against {truth or 'nothing'}"

    def list_findings(self) -> list[findings.Finding]:
        sentences = [*findings.describe_requirements(self.candidates)]
        sentences += findings.describe_best_candidate(self.candidates, self.display)
        for result in self.sources:
            sentences += () if self.is_comparison else findings.describe_result(result)
            sentences += findings.describe_scope(result, self.display)
        return [*dict.fromkeys(sentences)]

    def build_rule_table(self) -> DisplayTable:
        names = (
            scored_result.name if self.is_comparison else "Items"
            for scored_result in self.candidates
        )
        return count_tables.build_rule_table([*zip(names, self.sources, strict=True)])

    def build_tables(self) -> Iterator[DisplayTable]:
        candidates = self.candidates
        if self.is_comparison:
            yield score_tables.build_ranking_table(candidates, self.display)
            yield count_tables.build_candidate_count_table(candidates)
            yield score_tables.build_interval_table(candidates)
        else:
            yield score_tables.build_score_table(candidates[0])
            yield count_tables.build_pair_table(candidates[0].result)
            yield count_tables.build_cluster_table(candidates[0].result)
        yield score_tables.build_difference_table(candidates)
        yield self.build_rule_table()
        for scored_result in candidates:
            suffix = f" of {format_label(scored_result.label)}" if self.is_comparison else ""
            if self.display.lists_clusters:
                yield from count_tables.build_error_tables(scored_result.result, suffix)
            yield score_tables.build_slice_table(
                scored_result, self.display, _MAX_SLICE_ROWS, suffix
            )
        yield score_tables.build_requirement_table(candidates)

    @cached_property
    def _score_results(self) -> Callable[[ScoreSelection], ScoredResults]:
        """Computes each selection once, since a matching score can be slow."""
        return cache(partial(score_results, self.results))

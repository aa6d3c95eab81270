"""The view of all-against-all results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.options import Path
from dask_pairs.model.pairwise_data import ColumnPair, IdentityTable, PairwiseData
from dask_pairs.model.result_data import ResultData
from dask_pairs.output.count_tables import build_rule_table
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.findings import Finding, describe_requirements
from dask_pairs.output.json_format import Document, encode_candidate, format_json
from dask_pairs.output.result_file import write_pairwise_file
from dask_pairs.output.score_tables import build_requirement_table
from dask_pairs.output.scored_result import (
    ScoredResult,
    get_ranking_score,
    get_score_names,
    rank_candidates,
    score_results,
)
from dask_pairs.output.tabular_format import Record, build_score_record, format_csv, iter_records
from dask_pairs.output.value_formatting import format_count, format_label, format_short_label
from dask_pairs.output.view import View
from dask_pairs.scores import ScoreSelection

_DISPLAY_SCORES = ("adjusted_rand", "hubert_gamma", "normalized_mutual_info")


@dataclass(frozen=True)
class PairwiseView(View):
    """All-against-all results, and the scores to output."""

    report_template = "pairwise.html"

    pairwise: PairwiseData[ResultData]
    selection: ScoreSelection

    @property
    def sources(self) -> list[ResultData]:
        return [self.pairwise.results[pair] for pair in self.pairwise.list_pairs()]

    @cached_property
    def scored_pairs(self) -> dict[ColumnPair, ScoredResult]:
        """The ordered pairs of distinct columns."""
        return {pair: self._score_pair(pair) for pair in self.pairwise.list_pairs()}

    @cached_property
    def scored_rows(self) -> list[list[ScoredResult]]:
        """The matrix of results, including its diagonal."""
        columns = self.pairwise.columns
        return [
            [self.scored_pairs.get((row, key)) or self._score_pair((row, key)) for key in columns]
            for row in columns
        ]

    def build_matrix(self, name: str) -> NDArray[np.float64]:
        """Return the selected score `name`, with NaN where it is not computed."""
        rows = self.scored_rows
        return np.array(
            [
                [scored_result.scores.values.get(name, np.nan) for scored_result in row]
                for row in rows
            ],
            np.float64,
        )

    def build_score_records(self) -> list[Record]:
        return [
            {"truth": truth, "pred": pred, **build_score_record(scored_result)}
            for (truth, pred), scored_result in self.scored_pairs.items()
        ]

    def encode_document(self) -> Document:
        results = [
            encode_candidate(scored_result) | {"truth": truth, "pred": pred}
            for (truth, pred), scored_result in self.scored_pairs.items()
        ]
        return {"columns": list(self.pairwise.columns), "pairwise": results}

    def write_result_file(self, path: Path) -> None:
        write_pairwise_file(self.pairwise, path)

    def iter_json(self) -> Iterator[str]:
        yield format_json(self.encode_document())

    def iter_csv(self) -> Iterator[str]:
        records: list[Record] = []
        for pair, scored_result in self.scored_pairs.items():
            truth, pred = map(format_label, pair)
            records += iter_records(scored_result, {"truth": truth, "pred": pred})
        yield format_csv(records)

    def format_heading(self) -> str:
        return f"{format_count(len(self.pairwise.columns), 'clustering')}, all against all"

    def list_findings(self) -> list[Finding]:
        ranked_results = rank_candidates([*self.display_view.scored_pairs.values()])
        findings = [*describe_requirements(ranked_results)]
        name = get_ranking_score(ranked_results) or ""
        ranked_results = [
            scored_result
            for scored_result in ranked_results
            if scored_result.get_value(name) is not None
        ]
        for rank_text, scored_result in zip(
            ("most", "least"), ranked_results[:1] + ranked_results[-1:], strict=False
        ):
            truth, pred = map(
                format_short_label, (scored_result.result.run.truth, scored_result.result.run.pred)
            )
            detail = (
                f", with {self.display.format_score_name(name)} {scored_result.format_value(name)}."
            )
            findings.append(Finding(f"{truth} and {pred} agree {rank_text}", detail))
        findings.append(Finding("", "Each row of a matrix is the truth for its columns."))
        return findings

    @cached_property
    def display_view(self) -> PairwiseView:
        """A view with the scores to display."""
        if self.selection.names is not None:
            return self
        parameters = self.selection.parameters
        # A parameter is an error unless a selected score accepts it.
        extra_names = {"beta": "pair_f", "log_base": "variation_of_information"}
        names = [*_DISPLAY_SCORES, *(extra_names[key] for key in extra_names if key in parameters)]
        return replace(self, selection=replace(self.selection, names=names))

    def build_matrix_tables(self) -> dict[str, DisplayTable]:
        """Return the matrix of each score to display."""
        view, tables = self.display_view, {}
        labels = [format_short_label(column) for column in self.pairwise.columns]
        for name in get_score_names(view.scored_pairs.values()):
            rows = [
                (label, *(scored_result.format_value(name) for scored_result in row))
                for label, row in zip(labels, view.scored_rows, strict=True)
            ]
            unit = view.scored_rows[0][1].scores.units.get(name)
            tables[name] = DisplayTable(f"{name}, in {unit}" if unit else name, ("", *labels), rows)
        return tables

    def build_requirement_and_rule_tables(self) -> Iterator[DisplayTable]:
        pairs = [*self.display_view.scored_pairs.values()]
        yield build_requirement_table(pairs)
        yield build_rule_table(
            [(format_label(scored_result.label), scored_result.result) for scored_result in pairs]
        )

    def build_tables(self) -> list[DisplayTable]:
        return [*self.build_matrix_tables().values(), *self.build_requirement_and_rule_tables()]

    def _score_pair(self, pair: ColumnPair) -> ScoredResult:
        result = self.pairwise.results[pair]
        if pair[0] == pair[1]:
            result = replace(result, table=IdentityTable(result.n))
        return score_results({f"{pair[1]} against {pair[0]}": result}, self.selection).candidates[0]

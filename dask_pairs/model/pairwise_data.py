"""The data of a `Pairwise`, which adds the score and output methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from dask_pairs.model.result_data import ResultData
from dask_pairs.model.summary import CodedTable, Side, Summary, Table

type ColumnPair = tuple[str, str]

MAX_PAIRWISE_COLUMNS = 50


@dataclass(frozen=True, repr=False)
class PairwiseData[R: ResultData]:
    """The results of all pairs of a set of clusterings."""

    columns: tuple[str, ...]
    results: Mapping[ColumnPair, R]
    """Keyed by (truth, pred), for both orders and the diagonal."""

    def list_pairs(self, include_diagonal: bool = False) -> list[ColumnPair]:
        """Return the ordered pairs of columns, in row-major order."""
        columns = self.columns
        return [*(product(columns, columns) if include_diagonal else permutations(columns, 2))]


def complete_results[R: ResultData](results: Mapping[ColumnPair, R]) -> dict[ColumnPair, R]:
    """Add the transpose of each result, and each diagonal result that `results` lacks."""
    all_results = {
        (pred, truth): _transpose_result(pair_result)
        for (truth, pred), pair_result in results.items()
    }
    all_results |= results
    for (truth, _), result in list(all_results.items()):
        if (truth, truth) not in all_results:
            all_results[truth, truth] = _create_diagonal_result(result)
    return all_results


def _transpose_result[R: ResultData](result: R) -> R:
    summary, run = result.summary, result.run
    sides = {"truth": "pred", "pred": "truth"}
    rule_counts = {}
    for rule in result.rules:
        side, separator, suffix = rule.partition("_")
        rule_counts[rule] = result.rules[sides.get(side, side) + separator + suffix]
    return replace(
        result,
        summary=replace(summary, truth=summary.pred, pred=summary.truth),
        run=replace(run, truth=run.pred, pred=run.truth),
        rules=rule_counts,
        table=None if result.table is None else _TransposedTable(result.table),
    )


def _create_diagonal_result[R: ResultData](result: R) -> R:
    """Return the agreement of the truth of `result` with itself, if no rule dropped an item."""
    sizes = result.summary.truth.sizes
    side = Side(sizes, {size: count * size**2 for size, count in sizes.items()}, result.n)
    return replace(
        result,
        summary=Summary(sizes, side, side, side.cluster_count),
        run=replace(result.run, pred=result.run.truth),
        rules={rule: result.rules[rule.replace("pred_", "truth_")] for rule in result.rules},
        table=None,
    )


@dataclass(frozen=True)
class _TransposedTable:
    table: Table

    def to_coded_table(self) -> CodedTable:
        truth, pred, counts, truth_labels, pred_labels = self.table.to_coded_table()
        return CodedTable(pred, truth, counts, pred_labels, truth_labels)


@dataclass(frozen=True)
class IdentityTable:
    """The table for the matching scores of equal clusterings, which need only the item count."""

    item_count: int

    def to_coded_table(self) -> CodedTable:
        codes = np.zeros(1, np.int64)
        return CodedTable(codes, codes, np.array([self.item_count]), [0], [0])

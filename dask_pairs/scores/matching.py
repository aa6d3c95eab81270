"""Scores of the optimal one-to-one cluster matching. They require the table and SciPy."""

from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_pairs.errors import LimitError, import_extra
from dask_pairs.model.summary import Int64Array, Summary
from dask_pairs.scores.base import ScoreContext, define_score
from dask_pairs.scores.numerics.assignment import find_max_weight_matching
from dask_pairs.scores.numerics.entropy import sort_histogram
from dask_pairs.scores.numerics.fixed_point import FRACTION_BITS

MAX_CELLS = 5_000_000  # Excludes clusters that are identical on both sides.

define_matching_score = partial(
    define_score, family="matching", default=False, supports_weights=False
)

ONE_CLUSTER = "both sides are one cluster"


class _CandidateEdges(NamedTuple):
    """The edges of the overlap graph: all cells except clusters identical on both sides."""

    rows: Int64Array
    columns: Int64Array
    counts: Int64Array
    row_sizes: Int64Array
    column_sizes: Int64Array
    exact_match_item_count: int
    """The number of items in the excluded cells."""


def _build_candidate_edges(context: ScoreContext) -> _CandidateEdges:
    """Build the overlap graph. Raises LimitError past `MAX_CELLS` or without a table."""
    summary = context.summary
    if (edge_count := sum(summary.cells.values()) - summary.exact) > MAX_CELLS:
        raise LimitError(
            f"Matching scores are limited to {MAX_CELLS:,} cells outside the clusters that agree "
            f"exactly, and this table has {edge_count:,}. Use bcubed_f or split_join instead."
        )
    if context.table is None:
        raise LimitError(
            "Matching scores need the table in memory, which this result does not have. Score the "
            "data again, with a higher memory limit if necessary, or use bcubed_f or split_join."
        )
    import_extra("scipy.sparse.csgraph", "matching", "A matching score")
    table = context.table.to_coded_table()
    (rows, row_sizes), (columns, column_sizes) = (
        _assign_cluster_codes(codes, table.counts) for codes in (table.truth, table.pred)
    )
    # At most one singleton of a cell can be matched, so one edge of weight 1 represents all.
    counts = np.where((table.truth < 0) | (table.pred < 0), 1, table.counts)
    is_candidate = (counts != row_sizes) | (counts != column_sizes)
    edge_fields = (
        field[is_candidate] for field in (rows, columns, counts, row_sizes, column_sizes)
    )
    rows, columns, counts, row_sizes, column_sizes = edge_fields
    exact_match_item_count = int(table.counts[~is_candidate].sum())
    return _CandidateEdges(rows, columns, counts, row_sizes, column_sizes, exact_match_item_count)


def _assign_cluster_codes(codes: Int64Array, counts: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return each cell's cluster code and cluster size. Each code of -1 gets a new code."""
    is_singleton = codes < 0
    codes = np.where(is_singleton, codes.max() + is_singleton.cumsum(), codes)
    sizes = np.zeros(codes.max() + 1, np.int64)
    np.add.at(sizes, codes, np.where(is_singleton, 1, counts))
    return codes, sizes[codes]


def _count_matched_items(context: ScoreContext) -> int:
    edges = context.get_cached(_build_candidate_edges)
    matched_indices = find_max_weight_matching(edges.rows, edges.columns, edges.counts)
    return int(edges.counts[matched_indices].sum()) + edges.exact_match_item_count


def _sum_matched_fractions(
    context: ScoreContext, edges: _CandidateEdges, sizes: Int64Array
) -> Fraction:
    """Return the maximum sum of count / size over all matchings, to `FRACTION_BITS` bits."""
    matched_indices = find_max_weight_matching(edges.rows, edges.columns, edges.counts / sizes)
    numerators = edges.counts[matched_indices].astype(object) << FRACTION_BITS
    fractions = numerators // sizes[matched_indices].astype(object)
    return context.summary.exact + Fraction(fractions.sum(), 1 << FRACTION_BITS)


def _get_max_cluster_count(summary: Summary) -> int:
    return max(summary.truth.cluster_count, summary.pred.cluster_count)


def _sum_overlaps_by_rank(summary: Summary) -> int:
    """Return the sum of min(r, s) over the clusters of both sides, paired by size rank."""
    sides = [sort_histogram(side.sizes) for side in (summary.truth, summary.pred)]
    distinct_sizes = np.union1d(sides[0][0], sides[1][0])
    # Each size increment counts once per pair in which both clusters have at least that size.
    truth, pred = (
        np.r_[counts[::-1].cumsum()[::-1], 0][sizes.searchsorted(distinct_sizes)]
        for sizes, counts in sides
    )
    return int((np.minimum(truth, pred) * np.diff(distinct_sizes, prepend=0)).sum())


@define_matching_score(
    title="Matching accuracy",
    aliases=("acc",),
    formula="A = max sum_i n_i,m(i) / n",
    meaning="The fraction of items in matched cells, under the optimal cluster matching.",
    prefer="You want classification accuracy, as deep clustering papers report it.",
    symmetric=True,
)
def matching_accuracy(context: ScoreContext) -> float:
    return context.get_cached(_count_matched_items) / context.summary.n


@define_matching_score(
    title="Normalized pivoted accuracy",
    aliases=("npa",),
    formula="(A - 1/K) / (1 - 1/K)",
    meaning="Matching accuracy, scaled so that a uniform spread over the clusters gives 0.",
    prefer="You compare accuracy across different numbers of clusters of similar size.",
    undefined=ONE_CLUSTER,
    symmetric=True,
)
def normalized_pivoted_accuracy(context: ScoreContext) -> float:
    n, cluster_count = context.summary.n, _get_max_cluster_count(context.summary)
    matched_item_count = context.get_cached(_count_matched_items)
    return (cluster_count * matched_item_count - n) / (n * (cluster_count - 1))


@define_matching_score(
    title="Normalized clustering accuracy",
    aliases=("nca",),
    formula="(max sum_i (n_i,m(i) / r_i) - 1) / (K - 1)",
    meaning="The mean matched fraction of a true cluster, scaled so that uniform overlap is 0.",
    prefer="The number of clusters is known, and small ones matter as much as large ones.",
    undefined="the sides have different numbers of clusters, or both are one cluster",
)
def normalized_clustering_accuracy(context: ScoreContext) -> float:
    edges = context.get_cached(_build_candidate_edges)
    cluster_count = context.summary.truth.cluster_count
    if cluster_count != context.summary.pred.cluster_count:
        raise ZeroDivisionError
    matched_overlap = _sum_matched_fractions(context, edges, edges.row_sizes)
    return max(0.0, float((matched_overlap - 1) / (cluster_count - 1)))


@define_matching_score(
    title="Pair sets index",
    aliases=("psi",),
    formula="max(0, (S - e) / (K - e))",
    meaning="The mean overlap of matched clusters, scaled so that chance gives 0.",
    prefer="Every cluster should count equally, and their numbers may differ.",
    undefined=ONE_CLUSTER,
    symmetric=True,
)
def pair_sets_index(context: ScoreContext) -> float:
    edges, summary = context.get_cached(_build_candidate_edges), context.summary
    max_sizes = np.maximum(edges.row_sizes, edges.column_sizes)
    matched_overlap = _sum_matched_fractions(context, edges, max_sizes)
    expected_overlap = Fraction(_sum_overlaps_by_rank(summary), summary.n)
    max_overlap = _get_max_cluster_count(summary)
    return max(0.0, float((matched_overlap - expected_overlap) / (max_overlap - expected_overlap)))

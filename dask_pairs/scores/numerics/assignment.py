"""Maximum-weight bipartite matching over the cells of a sparse table."""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.errors import LimitError
from dask_pairs.model.summary import Int64Array

type Weights = NDArray[np.int64 | np.float64]

MAX_COMPONENT_SIZE = 50_000  # Solver time is quadratic in the clusters of a component.
_BATCH_CELL_COUNT = 2000  # Small components are solved in batches of this many cells.


def find_max_weight_matching(rows: Int64Array, columns: Int64Array, weights: Weights) -> Int64Array:
    """Return the indices of the matched edges. Edges must be distinct, and `weights` positive.

    Raises LimitError if a connected component exceeds `MAX_COMPONENT_SIZE`.
    """
    if not weights.size:
        return np.zeros(0, np.int64)
    matches, remaining_edges = _match_dominant_edges(rows, columns, weights)
    if remaining_edges.size:
        for batch in _batch_components(rows[remaining_edges], columns[remaining_edges]):
            edges = remaining_edges[batch]
            matches.append(edges[_solve_assignment(rows[edges], columns[edges], weights[edges])])
    return np.concatenate(matches)


def _match_dominant_edges(
    rows: Int64Array, columns: Int64Array, weights: Weights
) -> tuple[list[Int64Array], Int64Array]:
    """Return the indices of the dominant edges, and of the edges that remain for the solver.

    An edge is dominant if its weight is at least the sum of the second-largest weights of its
    row and column. Exchanging it into any matching does not reduce the total weight.
    """
    matched_edges, edges = [], np.arange(weights.size)
    while True:
        row, column, weight = (rows[edges], columns[edges], weights[edges])
        is_row_max, row_second = _find_top_two(row, weight)
        is_column_max, column_second = _find_top_two(column, weight)
        maxima = np.flatnonzero(is_row_max & is_column_max)
        dominant_edges = maxima[
            weight[maxima] - row_second[row[maxima]] >= column_second[column[maxima]]
        ]
        matched_edges.append(edges[dominant_edges])
        edges = edges[~np.isin(row, row[dominant_edges]) & ~np.isin(column, column[dominant_edges])]
        if not 0 < edges.size < 0.9 * weight.size:
            return matched_edges, edges


def _find_top_two(groups: Int64Array, weights: Weights) -> tuple[NDArray[np.bool_], Weights]:
    """Return a mask of one maximum-weight edge per group, and each group's second weight."""
    max_weights = np.zeros(groups.max() + 1, weights.dtype)
    np.maximum.at(max_weights, groups, weights)
    tied_edges = np.flatnonzero(weights == max_weights[groups])
    max_edges = np.full(max_weights.size, -1)
    np.maximum.at(max_edges, groups[tied_edges], tied_edges)
    is_max = max_edges[groups] == np.arange(groups.size)
    second_largest = np.zeros_like(max_weights)
    np.maximum.at(second_largest, groups, np.where(is_max, 0, weights))
    return is_max, second_largest


def _batch_components(rows: Int64Array, columns: Int64Array) -> list[Int64Array]:
    """Partition edge indices into batches of one large or many small connected components."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = rows.max() + 1
    node_count = offset + columns.max() + 1
    coordinates = rows, offset + columns
    graph = coo_array((np.ones(rows.size, np.int8), coordinates), (node_count, node_count))
    component_count, components = connected_components(graph, directed=False)
    # Check all components before solving any, so that the error is raised early.
    sides = (
        np.bincount(side, minlength=component_count) for side in np.split(components, [offset])
    )
    if (component_size := np.minimum(*sides).max()) > MAX_COMPONENT_SIZE:
        raise LimitError(
            f"A connected component of the cluster overlap graph has {component_size:,} clusters "
            f"on its smaller side; matching scores support at most {MAX_COMPONENT_SIZE:,}. "
            "Use bcubed_f or split_join instead."
        )
    component = components[rows]
    sizes = np.bincount(component)
    dedicated_batch = -1 - np.arange(sizes.size)
    shared_batch = sizes.cumsum() // _BATCH_CELL_COUNT
    batch = np.where(sizes > _BATCH_CELL_COUNT, dedicated_batch, shared_batch)[component]
    order = batch.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(batch[order])) + 1)


def _solve_assignment(rows: Int64Array, columns: Int64Array, weights: Weights) -> Int64Array:
    """Return the indices of the edges that SciPy's sparse solver matches."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    compact_codes = (np.unique(side, return_inverse=True)[1] for side in (rows, columns))
    rows, columns = sorted(compact_codes, key=np.max)
    row_count, column_count = rows.max() + 1, columns.max() + 1
    # The solver requires a full matching and nonzero weights, so each row gets a dummy column.
    dummy_columns = np.arange(row_count)
    coordinates = np.r_[rows, dummy_columns], np.r_[columns, column_count + dummy_columns]
    shifted_weights = np.r_[weights + 1.0, np.ones(row_count)]
    graph = csr_array((shifted_weights, tuple(np.array(coordinates, np.int32))))
    matched_columns = min_weight_full_bipartite_matching(graph, maximize=True)[1]
    return np.flatnonzero(matched_columns[rows] == columns)

"""Random edge lists, and their scores by SciPy's components and brute-force counting."""

from collections import Counter
from fractions import Fraction
from math import comb
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

ID_FORMATS = {
    "small": lambda node: node,
    "scattered": lambda node: (node * 0x9E3779B97F4A7C15) % 2**64 - 2**63,
    "unsigned": lambda node: (node * 0x9E3779B97F4A7C15) % 2**64,
    # The high bits of odd ones equal those of a record's header word.
    "escaped": lambda node: (node % 2 * 0x5AC3E7 << 40) + node - 3,
    "text": lambda node: f"record {'é' * (node % 7)}{node}",
    "long": lambda node: f"{'prefix/' * 60}{node}",
}


class ExpectedRow(NamedTuple):
    pairs: tuple
    bcubed_precision: float
    bcubed_recall: float
    clusters: int
    largest: int


def create_id_array(ids):
    is_unsigned = any(isinstance(value, int) and value >= 2**63 for value in ids)
    return pa.array(ids, pa.uint64() if is_unsigned else None if ids else pa.int64())


def create_label_table(labels):
    """`labels` maps an id to its label."""
    return pa.table({"id": create_id_array([*labels]), "label": pa.array([*labels.values()])})


def create_edge_table(edges):
    """`edges` is a list of (left, right, similarity)."""
    left, right, similarities = ([edge[index] for edge in edges] for index in range(3))
    columns = create_id_array(left), create_id_array(right), pa.array(similarities, pa.float64())
    return pa.table(columns, names=["l", "r", "s"])


def generate_graph(seed, item_count, edge_count, id_format="scattered", level_count=8):
    """Return labels by id, and edges with ties, self-loops and duplicates, biased to the truth."""
    random, format_id = np.random.default_rng(seed), ID_FORMATS[id_format]
    labels = {format_id(node): node // 4 if node % 5 else -1 for node in range(item_count)}
    left = random.integers(item_count, size=edge_count)
    offsets = random.integers(np.where(random.random(edge_count) < 0.8, 4, item_count))
    levels = random.integers(level_count, size=edge_count) / level_count
    edges = zip(
        left.tolist(), ((left + offsets) % item_count).tolist(), levels.tolist(), strict=True
    )
    return labels, [(format_id(left), format_id(right), level) for left, right, level in edges]


def label_components(ids, edges, threshold=-np.inf):
    """Map each of `ids`, and each endpoint, to the smallest id of its component."""
    ids = sorted({*ids, *(endpoint for edge in edges for endpoint in edge[:2])})
    indices = {value: index for index, value in enumerate(ids)}
    pairs = [(indices[left], indices[right]) for left, right, value in edges if value >= threshold]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    matrix = coo_array((np.ones(len(pairs)), (rows, columns)), shape=(len(ids), len(ids)))
    smallest_ids = {}
    return {
        value: smallest_ids.setdefault(component, value)
        for value, component in zip(ids, connected_components(matrix, False)[1], strict=True)
    }


def compute_expected_row(truth, pred):
    """Score the ids of `truth`. Both map an id to its label."""
    cells = Counter((label, pred[value]) for value, label in truth.items())
    truth_sizes, pred_sizes = Counter(truth.values()), Counter(pred[value] for value in truth)
    yy, p, q = (
        sum(comb(size, 2) for size in sizes.values()) for sizes in (cells, truth_sizes, pred_sizes)
    )
    precision, recall = (
        sum(Fraction(count**2, sizes[cell[side]]) for cell, count in cells.items()) / len(truth)
        for side, sizes in ((1, pred_sizes), (0, truth_sizes))
    )
    pairs = yy, p - yy, q - yy, comb(len(truth), 2) - p - q + yy
    return ExpectedRow(
        pairs, float(precision), float(recall), len(pred_sizes), max(pred_sizes.values())
    )

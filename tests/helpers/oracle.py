"""Expected results in pure Python that shares no logic with the package."""

from collections import Counter, defaultdict
from itertools import combinations

from dask_pairs import SINGLETON
from dask_pairs.model.summary import Side, Summary


def count_pairs_brute_force(truth, pred):
    """Return (yy, yn, ny, nn) by enumerating every pair of items."""
    agreement_counts = Counter(
        (left[0] == right[0], left[1] == right[1])
        for left, right in combinations(zip(truth, pred, strict=True), 2)
    )
    return (
        agreement_counts[True, True],
        agreement_counts[True, False],
        agreement_counts[False, True],
        agreement_counts[False, False],
    )


def group_cells_by_cluster(cells, side):
    """Return {label on `side`: {label on the other side: count}}."""
    clusters = defaultdict(dict)
    for labels, count in cells.items():
        if count:
            clusters[labels[side]][labels[1 - side]] = count
    return clusters


def compute_expected_summary(cells):
    """Return the Summary of `cells`, a dict {(truth, pred): count}."""
    truth_clusters, pred_clusters = (
        group_cells_by_cluster(cells, 0),
        group_cells_by_cluster(cells, 1),
    )

    def summarize_side(clusters):
        sizes, squares = Counter(), Counter()
        for overlaps in clusters.values():
            sizes[sum(overlaps.values())] += 1
            squares[sum(overlaps.values())] += sum(count**2 for count in overlaps.values())
        maxima = sum(max(overlaps.values()) for overlaps in clusters.values())
        return Side(dict(sizes), dict(squares), maxima)

    sizes = Counter(count for count in cells.values() if count)
    exact = sum(
        len(truth_clusters[truth]) == len(pred_clusters[pred]) == 1
        for (truth, pred), count in cells.items()
        if count
    )
    return Summary(
        dict(sizes), summarize_side(truth_clusters), summarize_side(pred_clusters), exact
    )


class UniqueLabel:
    """A label that equals no other."""


def compute_expected_top_clusters(cells, side, count):
    """Return the `count` clusters of `side` with the most pair errors.

    Each entry is (label, size, overlap count, pair error count, largest overlaps).
    """

    def get_reported_label(label):
        return SINGLETON if isinstance(label, UniqueLabel) else label

    def get_sort_key(label):
        return (2, 0) if isinstance(label, UniqueLabel) else (1, 0) if label is None else (0, label)

    entries = []
    for label, overlaps in group_cells_by_cluster(cells, side).items():
        error_pair_count = sum(left * right for left, right in combinations(overlaps.values(), 2))
        ranked_parts = sorted(
            overlaps.items(), key=lambda overlap: (-overlap[1], get_sort_key(overlap[0]))
        )
        largest_parts = tuple(
            (get_reported_label(other_label), size) for other_label, size in ranked_parts[:5]
        )
        if error_pair_count:
            entries.append(
                (label, sum(overlaps.values()), len(overlaps), error_pair_count, largest_parts)
            )
    return sorted(entries, key=lambda entry: (-entry[3], get_sort_key(entry[0])))[:count]


def assert_matches(result, cells, explain=0):
    assert result.summary == compute_expected_summary(cells)
    for side, clusters in enumerate([result.splits, result.merges]):
        actual = [
            (cluster.label, cluster.size, cluster.parts, cluster.wrong_pairs, cluster.largest_parts)
            for cluster in clusters
        ]
        assert actual == (compute_expected_top_clusters(cells, side, explain) if explain else [])

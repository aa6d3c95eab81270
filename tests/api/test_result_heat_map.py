from collections.abc import Sequence

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dask_pairs.model.heat_map import MAX_TIE_COUNT, TOP_CLUSTER_COUNT, build_heat_map
from dask_pairs.model.labels import SINGLETON, get_label_sort_key
from dask_pairs.model.summary import CodedTable
from tests.helpers.oracle import group_cells_by_cluster
from tests.helpers.sample_results import LARGE_COUNT_CELLS, SMALL_CELLS, DictTable, create_result

LABEL_STRATEGY = st.integers(0, 30) | st.sampled_from(["a", "b", b"a", None, SINGLETON])
TABLE_STRATEGY = st.dictionaries(
    st.tuples(LABEL_STRATEGY, LABEL_STRATEGY), st.integers(1, 3), min_size=40, max_size=90
)


class DecodeCountingLabels(Sequence):
    def __init__(self, length):
        self.length, self.decode_count = length, 0

    def __len__(self):
        return self.length

    def __getitem__(self, code):
        self.decode_count += 1
        return int(code)


@given(TABLE_STRATEGY)
def test_heat_map_selects_largest_clusters_independently_of_codes(cells):
    heat_map = build_heat_map(DictTable(cells, seed=1).to_coded_table())
    assert heat_map == build_heat_map(DictTable(cells, seed=2).to_coded_table())
    assert heat_map.counts == tuple(
        tuple(cells.get((row.label, column.label), 0) for column in heat_map.pred)
        for row in heat_map.truth
    )
    for side, displayed_clusters in enumerate((heat_map.truth, heat_map.pred)):
        sizes = {
            label: sum(overlap_sizes.values())
            for label, overlap_sizes in group_cells_by_cluster(cells, side).items()
        }
        sizes.pop(SINGLETON, None)
        labels_by_size = sorted(sizes, key=lambda label: (-sizes[label], get_label_sort_key(label)))
        assert set(labels_by_size[:TOP_CLUSTER_COUNT]) <= set(dict(displayed_clusters))
        assert dict(displayed_clusters).items() <= sizes.items()
        assert len(displayed_clusters) <= 2 * TOP_CLUSTER_COUNT


def test_heat_map_includes_best_match_of_large_cluster():
    cells = {(label, label): 1 for label in range(40)}
    cells |= {("split", f"part {part}"): 1 for part in range(9)} | {("split", "main part"): 2}
    cells |= {(f"truth {part}", f"merged {part % 9}"): 1 for part in range(45)}
    heat_map = build_heat_map(DictTable(cells).to_coded_table())
    assert (heat_map.truth[0], heat_map.pred[0], heat_map.counts[0][0]) == (
        ("split", 11),
        ("main part", 2),
        2,
    )


def test_heat_map_preserves_large_counts():
    heat_map = create_result(LARGE_COUNT_CELLS, table=DictTable(LARGE_COUNT_CELLS)).heat_map
    assert heat_map.truth == ((0, 5 * 10**18 + 1), (1, 3 * 10**18 + 7))
    assert heat_map.counts == ((4 * 10**18 + 1, 10**18), (0, 3 * 10**18 + 7))


def test_heat_map_decodes_few_labels_when_sizes_tie():
    codes = np.arange(3 * MAX_TIE_COUNT)
    counts = np.ones_like(codes)
    counts[[5, 70]] = 8, 9
    labels = DecodeCountingLabels(len(codes))
    heat_map = build_heat_map(CodedTable(codes, codes, counts, labels, labels))
    assert heat_map.truth == heat_map.pred == ((70, 9), (5, 8))
    assert labels.decode_count < 100


def test_heat_map_has_no_columns_for_singleton_only_side():
    heat_map = build_heat_map(DictTable({("a", SINGLETON): 4}).to_coded_table())
    assert (heat_map.truth, heat_map.pred, heat_map.counts) == ((("a", 4),), (), ((),))


def test_heat_map_is_none_without_table():
    assert create_result(SMALL_CELLS).heat_map is None

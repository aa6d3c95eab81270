import pickle
from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_pairs as dp
from tests.helpers.engine import create_small_config
from tests.helpers.oracle import assert_matches

LABELS = st.integers(-2, 3) | st.sampled_from(["a", b"a", None, 2**64 - 1])
CELL_COUNTS = st.dictionaries(st.tuples(LABELS, LABELS), st.integers(1, 2**40), min_size=1)


@given(st.lists(CELL_COUNTS, min_size=1, max_size=5), st.randoms())
def test_tables_merge_in_any_order(count_dicts, rng):
    expected = sum(map(Counter, count_dicts), Counter())
    tables = [dp.Contingency.from_dict(counts) for counts in count_dicts]
    assert sum(tables) == expected
    rng.shuffle(tables)
    assert_matches(reduce(add, tables).evaluate(), expected)


def test_signed_and_unsigned_tables_merge_by_value():
    unsigned_table = dp.contingency(np.array([2**64 - 1, 1], np.uint64), ["x", "x"])
    signed_table = dp.contingency([-1, 1], ["x", "x"])
    assert unsigned_table + signed_table == {(2**64 - 1, "x"): 1, (-1, "x"): 1, (1, "x"): 2}


def test_table_is_read_only_mapping():
    table = dp.contingency([0, 0, 1], ["a", "a", "b"])
    assert (len(table), table.n, table[np.int8(0), "a"], sum(table.values())) == (2, 3, 2, 3)
    assert all(key not in table for key in [(0, "b"), (0.5, "a"), "ab", (0, b"a")])
    assert pickle.loads(pickle.dumps(table)) == table
    assert "(0, 'a'): 2" in repr(table)
    with pytest.raises(TypeError):
        table[0, "a"] = 1


def test_merged_tables_preserve_singletons():
    table = dp.contingency([1, 1], [-1, -1], pred_noise=-1)
    assert table == {(1, dp.SINGLETON): 2}
    assert (table + table).evaluate().pairs == (0, 6, 0, 0)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({1: 2}, "must be a pair"),
        ({(1, 2): -1}, "non-negative integer"),
        ({(1, 2): 0.5}, "non-negative integer"),
        ({(1.5, 2): 1}, "not an integer"),
        ({(1, 2): 2**62, (1, 3): 2**62}, r"2\^63"),
        ({(1, 2): 0}, "no rows to score"),
    ],
)
def test_invalid_dict_raises(counts, message):
    with pytest.raises(dp.DaskPairsError, match=message):
        dp.Contingency.from_dict(counts).evaluate()


def test_oversized_table_error_suggests_save_table():
    config = create_small_config(1000)
    with pytest.raises(dp.DaskPairsError, match="save_table"):
        dp.contingency(np.arange(1000), np.arange(1000), engine_config=config)


def test_pickle_of_another_record_format_raises():
    table = dp.Contingency.from_dict({("0123456789abcdef" * 2, 1): 2})
    restore, (version, blocks, label_types) = table.__reduce__()
    assert restore(version, blocks, label_types) == table
    with pytest.raises(dp.DaskPairsError, match=f"record format {version + 1}"):
        restore(version + 1, blocks, label_types)
    # The pickles of earlier releases call the constructor with these arguments.
    for arguments in (blocks, label_types), (blocks, label_types, 2):
        with pytest.raises(TypeError):
            dp.Contingency(*arguments)

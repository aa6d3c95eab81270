"""Composite ids, repeated rows and counts in a join, against a dictionary join."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.model.labels import LabelType
from dask_pairs.records import hash_join
from dask_pairs.records.column_encoder import ColumnEncoder
from dask_pairs.records.hashing import TABLE_SEED
from dask_pairs.records.id_packing import IdPacker
from dask_pairs.records.word_format import MAGIC
from tests.helpers.datasets import write_parts
from tests.helpers.engine import create_small_config
from tests.helpers.oracle import UniqueLabel, assert_matches

# An integer that is escaped in a record, as it matches the header pattern.
ESCAPED_INTEGER = MAGIC << 40
# Pairs such as ("1", 11) and ("11", 1) are equal if the columns are concatenated.
IDS = st.tuples(
    st.sampled_from(["", "1", "11", "left", "x" * 9, "x" * 10]),
    st.sampled_from([-1, 0, 1, 11, ESCAPED_INTEGER]),
)
ITEMS = st.fixed_dictionaries(
    {
        "t": st.sampled_from(["a", "b", "cluster c"]),
        "p": st.integers(-1, 2),
        "size": st.integers(0, 4),
        "group": st.integers(0, 1),
        "copy_counts": st.sampled_from([(1, 1), (1, 1), (3, 1), (2, 9), (0, 2), (2, 0)]),
    }
)


def write_side(directory, items, side_index, column_names, number_type, rng):
    rows = [
        {"source": source, "number": number, **item}
        for (source, number), item in items.items()
        for _ in range(item["copy_counts"][side_index])
    ]
    rng.shuffle(rows)
    columns = {name: pa.array([row[name] for row in rows]) for name in column_names}
    columns["number"] = columns["number"].cast(number_type)
    return write_parts(directory, **columns)


def count_expected_cells(items, unmatched):
    cells = Counter()
    for item in items:
        in_truth, in_pred = item["copy_counts"]
        if unmatched == "singleton" or (in_truth and in_pred):
            cells.update(
                (
                    item["t"] if in_truth else UniqueLabel(),
                    item["p"] if in_pred and item["p"] != -1 else UniqueLabel(),
                )
                for _ in range(item["size"])
            )
    return cells


@given(
    st.dictionaries(IDS, ITEMS, min_size=4),
    st.sampled_from([("singleton", "tp"), ("drop", "tp"), ("drop", "t"), ("drop", "p")]),
    st.sampled_from([None, create_small_config(600), create_small_config()]),
    st.sampled_from([pa.int64(), pa.string()]),
    st.integers(0, 100),
)
def test_composite_join_with_counts_matches_brute_force(
    tmp_path_factory, items, scenario, config, number_type, seed
):
    unmatched, count_sides = scenario
    assume(count_expected_cells(items.values(), "drop"))
    directory, rng = tmp_path_factory.mktemp("join"), np.random.default_rng(seed)
    truth_columns, pred_columns = (
        ["source", "number", side, *["size", "group"] * (side in count_sides)] for side in "tp"
    )
    unlisted_count = 2 if count_sides == "tp" else 0
    listed_count = sum(item["size"] for item in items.values())
    result = dp.evaluate(
        "t",
        "p",
        data=write_side(directory / "truth", items, 0, truth_columns, pa.int64(), rng),
        pred_data=write_side(directory / "pred", items, 1, pred_columns, number_type, rng),
        on=["source", "number"],
        count="size",
        by="group",
        pred_noise=-1,
        unmatched=unmatched,
        total_items=listed_count + unlisted_count if unlisted_count else None,
        engine_config=config,
    )
    cells = count_expected_cells(items.values(), unmatched)
    cells.update((UniqueLabel(), UniqueLabel()) for _ in range(unlisted_count))
    assert_matches(result, cells)
    for group in 0, 1:
        members = [item for item in items.values() if item["group"] == group]
        if slice_cells := count_expected_cells(members, unmatched):
            assert_matches(result.slices[group], slice_cells)
        else:
            assert group not in result.slices


@pytest.mark.parametrize("scheduler", ["threads", "workers"])
def test_repeated_rows_count_once_beyond_the_shard_limit(request, tmp_path, scheduler):
    rng, numbers = np.random.default_rng(0), np.arange(600)
    # Two ids alternate, so that their copies are not adjacent and fill several shards.
    repeated = np.concatenate([numbers, np.tile([5, 6], 5000), rng.permutation(numbers)])
    truth = {"a": repeated % 7, "b": (repeated // 7).astype(str), "t": repeated % 5}
    pred = {"y": numbers // 7, "x": numbers % 7, "p": numbers % 3, "size": numbers % 4}
    result = dp.evaluate(
        "t",
        "p",
        data=write_parts(tmp_path / "truth", **truth),
        pred_data=write_parts(tmp_path / "pred", **pred),
        on=("a", "b"),
        pred_on=("x", "y"),
        count="size",
        scheduler=request.getfixturevalue("client") if scheduler == "workers" else scheduler,
        engine_config=create_small_config(8000),
    )
    assert_matches(result, Counter((i % 5, i % 3) for i in range(600) for _ in range(i % 4)))


def test_join_of_many_buckets_matches_each_id(monkeypatch):
    monkeypatch.setattr(hash_join, "_BUCKET_WORDS", 8)
    ids = np.random.default_rng(1).permutation(500)
    sides = [np.stack([keys, keys * 2], axis=1).ravel() for keys in (ids[:400], ids[:99:-1])]
    rows = []
    for batch in hash_join.outer_join(sides, [2, 2], 1):
        columns = [records.gather_column(1) for records in batch]
        values = [
            np.where(False if flags is None else flags, -1, values) for values, _, flags in columns
        ]
        rows += zip(*values, strict=True)
    assert sorted(rows) == sorted(
        (2 * key if index < 400 else -1, 2 * key if index >= 100 else -1)
        for index, key in enumerate(ids)
    )


def test_composite_ids_with_equal_hashes_do_not_match():
    def compute_hash(number):
        product = (TABLE_SEED ^ number) * 0x9E3779B97F4A7C15
        return np.uint64((product ^ product >> 64) % 2**64).view(np.int64)

    # The second field cancels the hash of the first, so every id has the same hash.
    left, right = (
        np.array([(number, compute_hash(number), number) for number in numbers]).ravel()
        for numbers in ([1, 2], [2, 3, 3])
    )
    (batch,) = hash_join.outer_join([left, right], [3, 3], 2)
    assert [records.offsets.tolist() for records in batch] == [[0, 3, -1], [-1, 0, 3]]


def evaluate_join(truth_columns, pred_columns, **keywords):
    data = {"s": ["a", "a", "b"], "id": [1, 2, 1], "t": [7, 7, 8]} | truth_columns
    pred_data = {"s": ["a", "a", "b"], "id": [1, 2, 1], "p": [4, 5, 5]} | pred_columns
    keywords = {"on": ["s", "id"]} | keywords
    return dp.evaluate("t", "p", data=data, pred_data=pred_data, **keywords)


REPEATED, EXTRA = {"id": [1, 1, 1]}, {"id": [1, 2, 9]}
SIZES = {"size": [2, 3, 4]}


@pytest.mark.parametrize(
    ("truth_columns", "pred_columns", "keywords", "message"),
    [
        ({}, REPEATED, {}, r"such as \('a', 1\), for which 'p' is both 4 and 5.*one cluster"),
        ({}, {"s": ["a", "zz", "zz"], "id": [1, -3, -3], "p": [1, 2, 3]}, {}, r"\('zz', -3\), for"),
        ({}, REPEATED | {"p": [4, None, 5]}, {"nulls": "drop"}, "'p' is both 4 and null"),
        (REPEATED | SIZES, {}, {"count": "size"}, "'size' is both 2 and 3.*one count"),
        (REPEATED | SIZES, {}, {"by": "size"}, "'size' is both 2 and 3.*one slice"),
        ({"id": [1, None, 1]}, {}, {}, r"'id'.* has null ids, such as \('a', null\)"),
        ({}, {"s": ["c", "c", "d"]}, {}, r"No id is in both.*\('a', 1\).*\('c', 1\)"),
        (SIZES, {"size": [2, 0, 4]}, {"count": "size"}, r"id \('a', 2\) has 3 in .*, and 0 in"),
        ({}, {}, {"count": "size"}, "Neither dataset has the count column 'size'"),
        (SIZES, EXTRA, {"count": "size"}, "4 only in the truth, and 1 only in the prediction"),
        (SIZES, EXTRA, {"count": "size", "unmatched": "singleton"}, r"\('b', 9\) has no count"),
        (EXTRA, SIZES, {"count": "size", "unmatched": "singleton"}, r"\('b', 9\) has no count"),
        (
            SIZES,
            EXTRA,
            {"count": "size", "unmatched": "drop", "total_items": 20},
            "has no count.*omit total_items",
        ),
        ({"size": [2**62] * 3}, {}, {"count": "size"}, r"below 2\^63"),
        ({}, {}, {"pred_on": "id"}, "same number of columns, not 2 and 1"),
        ({}, {}, {"on": []}, "on must name at least one column"),
    ],
)
@pytest.mark.parametrize("config", [None, create_small_config()], ids=["fields", "packed"])
def test_invalid_join_names_the_cause(truth_columns, pred_columns, keywords, message, config):
    with pytest.raises(dp.DaskPairsError, match=message):
        evaluate_join(truth_columns, pred_columns, **keywords, engine_config=config)


@given(st.lists(IDS, min_size=1, max_size=4), st.lists(IDS, min_size=1))
def test_id_packing_is_reversible_for_ids_outside_the_sample(sample, ids):
    label_types = LabelType.TEXT, LabelType.INT

    def encode_ids(rows):
        return [
            ColumnEncoder(label_type)(pa.array(values))
            for label_type, values in zip(label_types, zip(*rows, strict=True), strict=True)
        ]

    packer = IdPacker.from_samples([encode_ids(sample)])
    packed_ids = packer.pack_ids(encode_ids(sample + ids))
    decoded_ids = [
        tuple(
            column.get_dictionary()
            .take([0] if column.label_array is None else column.values)
            .decode(label_type)[0]
            for column, label_type in zip(
                packer.unpack_id(packed_ids, row), label_types, strict=True
            )
        )
        for row in range(len(packed_ids.values))
    ]
    assert decoded_ids == sample + ids
    assert packer.pack_ids(encode_ids(sample)).label_array is None


def test_ignored_item_needs_no_count():
    pred_columns = EXTRA | {"p": [4, 5, 0]}
    result = evaluate_join(SIZES, pred_columns, count="size", unmatched="singleton", pred_ignore=0)
    assert (result.n, result.rules) == (9, {"pred_ignore": 1, "truth_only": 4, "pred_only": 0})


def test_escaped_count_is_exact():
    sizes = {"size": [1, ESCAPED_INTEGER, 2]}
    assert evaluate_join(sizes, sizes, count="size").n == ESCAPED_INTEGER + 3


def test_count_by_position_may_be_in_the_prediction():
    assert evaluate_join({}, SIZES, on=None, by_position=True, count="size").n == 9


def test_composite_join_resumes_from_a_checkpoint(tmp_path):
    numbers = np.arange(300)
    columns = {"s": [f"source {i % 3}" for i in numbers], "id": numbers // 3}
    keywords = {
        "data": write_parts(tmp_path / "truth", **columns, t=numbers % 5),
        "pred_data": write_parts(tmp_path / "pred", **columns, p=numbers % 7),
        "on": ["s", "id"],
        "checkpoint": tmp_path / "checkpoint",
        "scheduler": "sync",
        "engine_config": create_small_config(checkpoint_task_count=4),
    }

    def interrupt_counting(stage_name, fraction):
        if stage_name == "Counting" and fraction > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dp.evaluate("t", "p", **keywords, progress=interrupt_counting)
    result = dp.evaluate("t", "p", **keywords)
    assert result.run.resumed_tasks > 0
    assert_matches(result, Counter((i % 5, i % 7) for i in range(300)))

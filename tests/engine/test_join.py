"""Joins and rules, against a reference implementation of the manual."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import dask_pairs as dp
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import create_small_config
from tests.helpers.oracle import UniqueLabel, assert_matches

ABSENT, NOISE, IGNORE = "absent", -1, 0


def compute_expected_join(items, nulls, unmatched):
    """Return the cells, and the number of items that each rule affected."""
    cells, affected_counts = Counter(), Counter()
    for item in items:
        labels = dict(zip(("truth", "pred"), item, strict=True))
        for value, rule, action in [
            (IGNORE, "ignore", "drop"),
            (None, "nulls", nulls),
            (NOISE, "noise", "singleton"),
            (ABSENT, "only", unmatched),
        ]:
            sides = [side for side, label in labels.items() if label == value]
            opposite_side = {"truth": "pred", "pred": "truth"}
            affected_counts.update(
                f"{opposite_side[side] if rule == 'only' else side}_{rule}" for side in sides
            )
            if sides and action == "drop":
                break
            if action == "singleton":
                labels.update({side: UniqueLabel() for side in sides})
        else:
            cells[labels["truth"], labels["pred"]] += 1
    return cells, affected_counts


def create_side_columns(items, side, id_type=None):
    present_items = [(i, item[side]) for i, item in enumerate(items) if item[side] != ABSENT]
    ids, labels = (
        zip(*present_items[:: 1 if side else -1], strict=True) if present_items else ((), ())
    )
    return {
        "id": pa.array(ids, pa.int64()).cast(id_type or pa.int64()),
        "label": pa.array(labels, pa.int16()),
    }


RULES = {"truth_noise": NOISE, "pred_noise": NOISE, "truth_ignore": IGNORE, "pred_ignore": IGNORE}
label = st.sampled_from([ABSENT, None, NOISE, IGNORE, 1, 2, 3, 4, 5])
item = st.tuples(label, label).filter(lambda pair: pair != (ABSENT, ABSENT))


@given(
    st.lists(item, min_size=8, max_size=60),
    st.sampled_from(["singleton", "drop", "cluster"]),
    st.sampled_from(["singleton", "drop"]),
    st.integers(0, 3),
    st.sampled_from([160, 10**8]),
    st.sampled_from([pa.int32(), pa.uint64(), pa.string(), pa.float64()]),
)
def test_rules_apply_in_order_after_the_join(
    tmp_path_factory, items, nulls, unmatched, unlisted, max_shard_bytes, id_type
):
    cells, affected_counts = compute_expected_join(items, nulls, unmatched)
    assume(cells)
    cells.update((UniqueLabel(), UniqueLabel()) for _ in range(unlisted))
    directory = tmp_path_factory.mktemp("join")
    keywords = {
        "data": write_parts(directory / "truth", **create_side_columns(items, 0)),
        "pred_data": write_parts(directory / "pred", **create_side_columns(items, 1, id_type)),
        "on": "id",
        "nulls": nulls,
        "unmatched": unmatched,
        "total_items": len(items) + unlisted,
        **RULES,
    }
    config = create_small_config(max_shard_bytes)
    result = dp.evaluate(
        "label",
        "label",
        explain=2,
        save_table=directory / "table",
        **keywords,
        engine_config=config,
    )
    assert_matches(result, cells, explain=2)
    assert +Counter(result.rules) == affected_counts + Counter(unlisted=unlisted)
    rescored_result = dp.evaluate(
        "truth", "pred", data=directory / "table", count="count", engine_config=config
    )
    assert_matches(rescored_result, cells)
    assert_matches(dp.contingency("label", "label", **keywords).evaluate(explain=2), cells, 2)


@pytest.mark.parametrize("scheduler", ["threads", "workers"])
@pytest.mark.parametrize("text", [False, True])
def test_join_with_candidates_slices_and_explanations(request, tmp_path, scheduler, text):
    truth, first_pred = generate_noisy_labels(2000, 500)
    ids = np.random.default_rng(3).integers(-(2**63), 2**63, 2000)
    second_pred, by, order = np.arange(2000) // 4, np.arange(2000) % 2, np.argsort(ids)
    if text:
        ids, truth = ids.astype(str), truth.astype(str)
    expected = dp.compare(truth, {"a": first_pred, "b": second_pred}, by=by, explain=3)
    assert_matches(expected["a"], Counter(zip(truth.tolist(), first_pred.tolist(), strict=True)), 3)
    config = create_small_config(40_000)
    joined_result = dp.compare(
        "t",
        ["a", "b"],
        data=write_parts(tmp_path / "truth", id=ids, t=truth, by=by),
        pred_data=write_parts(
            tmp_path / "pred", key=ids[order], a=first_pred[order], b=second_pred[order]
        ),
        on="id",
        pred_on="key",
        by="by",
        explain=3,
        scheduler=request.getfixturevalue("client") if scheduler == "workers" else scheduler,
        engine_config=config,
    )
    for name, result in joined_result.items():
        assert (result.run.route, result.run.rows) == ("sharded", 4000)
        for part in "summary", "splits", "merges", "slices":
            assert getattr(result, part) == getattr(expected[name], part)


def evaluate_join(tmp_path, truth, pred, **keywords):
    data, pred_data = (
        write_parts(tmp_path / name, 1, id=ids, label=labels)
        for name, (ids, labels) in {"gold": truth, "run": pred}.items()
    )
    return dp.evaluate("label", "label", data=data, pred_data=pred_data, on="id", **keywords)


def test_unmatched_ids_follow_the_unmatched_rule(tmp_path):
    sides = (list("abcd"), [1, 1, 2, 2]), (list("abe"), [7, 7, 7])
    with pytest.raises(dp.DaskPairsError, match="2 only in the truth, and 1 only in the pred"):
        evaluate_join(tmp_path, *sides)
    assert evaluate_join(tmp_path, *sides, unmatched="singleton").pairs == (1, 1, 2, 6)
    assert evaluate_join(tmp_path, *sides, unmatched="drop").pairs == (1, 0, 0, 0)
    assert evaluate_join(tmp_path, *sides, unmatched="singleton", total_items=7).pairs == (
        1,
        1,
        2,
        17,
    )
    with pytest.raises(dp.DaskPairsError, match="total_items is 4, but the input lists 5"):
        evaluate_join(tmp_path, *sides, unmatched="drop", total_items=4)


@pytest.mark.parametrize("ids", [[5, 5, 6], [5, 6, 5], [5] * 3000, [5, 6] * 1500])
def test_id_with_two_labels_is_shown(tmp_path, ids):
    labels = list(range(len(ids)))
    with pytest.raises(dp.DaskPairsError, match=r"'id' of .*run has duplicated ids, such as [56]"):
        evaluate_join(
            tmp_path, ([5, 6], [1, 1]), (ids, labels), engine_config=create_small_config(2000)
        )


def test_null_ids_are_shown(tmp_path):
    with pytest.raises(dp.DaskPairsError, match=r"part-0.parquet has null ids.*'label' is 'y'"):
        evaluate_join(tmp_path, ([5, None], ["x", "y"]), ([5, 6], [1, 1]), nulls="drop")


def test_a_null_label_after_a_join_names_its_file(tmp_path):
    with pytest.raises(dp.DaskPairsError, match=r"'label' of .*run/part-0.parquet has null labels"):
        evaluate_join(tmp_path, ([5, 6], [1, 1]), ([5, 6], [1, None]))


def test_ids_of_different_signs_do_not_match(tmp_path):
    unsigned_ids = pa.array([1, 2, 2**64 - 1], pa.uint64())
    result = evaluate_join(
        tmp_path, ([1, 2, -1], [1] * 3), (unsigned_ids, [1] * 3), unmatched="drop"
    )
    assert (result.n, result.rules) == (2, {"truth_only": 1, "pred_only": 1})


@pytest.mark.parametrize("ids", [[1, 2, 3], ["1", "2", "3"], [b"1", b"2", b"3"]])
def test_ids_of_mixed_types_match_typed_ids(tmp_path, ids):
    data = {"id": [1, "2", 3], "label": [1, 1, 2]}
    pred_data = write_parts(tmp_path, 1, id=ids, label=[1, 1, 2])
    assert dp.evaluate("label", "label", data=data, pred_data=pred_data, on="id").pairs.yy == 1


def test_text_ids_match_only_canonical_decimals(tmp_path):
    result = evaluate_join(
        tmp_path, ([1, 2, 3], [1] * 3), (["1", "02", "3"], [1] * 3), unmatched="drop"
    )
    assert result.n == 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "Specify how to align the two datasets"),
        ({"on": "id", "by_position": True}, "Specify how to align the two datasets"),
    ],
)
def test_two_datasets_require_exactly_one_alignment(tmp_path, keywords, message):
    data = write_parts(tmp_path, 1, id=[1], n=[1], t=[1], p=[1])
    with pytest.raises(dp.DaskPairsError, match=message):
        dp.evaluate("t", "p", data=data, pred_data=data, **keywords)

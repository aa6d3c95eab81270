"""Edge lists from files and tables, and the errors for invalid ones."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.api import describe_plan

TRUTH = {"id": [1, 2, 3, 4], "label": ["a", "a", "b", "b"]}
PAIRS = {"l": [1, 2, 3], "r": [2, 3, 4], "s": [0.9, 0.25, 1.0]}
EDGES = dp.Edges("l", "r", "s", 0.9)
SCORED_EDGES = dp.Edges("l", "r", "s")


def evaluate_edges(pred_data=PAIRS, data=TRUTH, pred=EDGES, **keywords):
    return dp.evaluate("label", pred, data=data, pred_data=pred_data, **{"on": "id"} | keywords)


def sweep_edges(pred_data=PAIRS, data=TRUTH, pred=SCORED_EDGES, **keywords):
    return dp.sweep("label", pred, data=data, pred_data=pred_data, on="id", **keywords)


@pytest.mark.parametrize(
    "similarities",
    [
        np.array([0.9, 0.25, 1], np.float32),
        np.array([0.9, 0.25, 1], ">f8"),
        pa.array([0.9, 0.25, 1], pa.float32()),
        pa.array([0.9, 0.25, 1]).dictionary_encode(),
        pa.array(["0.9", "2.5e-1", "1"]),
        pa.array([90, 0, 100], pa.uint8()),
        [0.9, 0, 1],
        list(np.array([0.9, 0.25, 1], np.float32)),
        [Decimal("0.9"), Decimal("0.25"), Decimal(1)],
        pa.array([Decimal("0.9"), Decimal("0.25"), 1], pa.decimal32(3, 2)),
        pa.array([Decimal("0.90"), Decimal("0.25"), Decimal("1.00")]).dictionary_encode(),
    ],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_similarity_of_any_numeric_type_passes_its_own_value(tmp_path, similarities, is_file):
    pairs = PAIRS | {"s": similarities}
    if is_file:
        if isinstance(similarities, np.ndarray):
            pairs["s"] = similarities.astype(similarities.dtype.newbyteorder("="))
        pq.write_table(pa.table(pairs), pairs := tmp_path / "pairs.parquet")
    assert (
        evaluate_edges(pairs).pairs
        == sweep_edges(pairs, thresholds=[0.9]).best().pairs
        == (2, 0, 0, 4)
    )
    threshold = sweep_edges(pairs).best().threshold
    assert evaluate_edges(pairs, pred=dp.Edges("l", "r", "s", threshold)).pairs == (2, 0, 0, 4)


@pytest.mark.parametrize("values", [("1", "0", "1.0"), ("1e+16", "-inf", "inf"), ("3", "0", "1")])
def test_csv_similarities_need_no_common_format(tmp_path, values):
    (path := tmp_path / "pairs.csv").write_text("l,r,s\n1,2,{}\n2,3,{}\n3,4,{}\n".format(*values))
    assert evaluate_edges(path).pairs == (2, 0, 0, 4)


@pytest.mark.parametrize("scale", [2, 18, 30])
def test_decimal_similarities_become_nearest_floats(scale):
    similarities = pa.array([Decimal(i) / 100 for i in range(100)], pa.decimal128(38, scale))
    pairs = {"l": range(100), "r": range(1, 101), "s": similarities}
    thresholds = sweep_edges(pairs, {"id": range(101), "label": [0] * 101}).to_arrow()["threshold"]
    assert thresholds.to_pylist() == [i / 100 for i in reversed(range(100))]


@pytest.mark.parametrize(
    "labels", [[1, 2, 3, Decimal("3.5")], pa.array([1, 2, 3, Decimal("3.5")], pa.decimal128(3, 1))]
)
def test_fractional_decimal_label_raises_input_error(labels):
    with pytest.raises(dp.InputError, match=r"(?i)truth.* decimal"):
        dp.evaluate(labels, [1, 1, 2, 2])


@pytest.mark.parametrize(
    ("keyword", "values", "threshold"),
    [("similarity", [1, 0, 1e-40], 1e-50), ("distance", [1, np.inf, 3e38], 1e50)],
)
def test_threshold_outside_float32_range_is_not_rounded(keyword, values, threshold):
    pairs = PAIRS | {"s": np.array(values, np.float32)}
    edges = dp.Edges("l", "r", threshold=threshold, **{keyword: "s"})
    assert evaluate_edges(pairs, pred=edges).pairs == (2, 0, 0, 4)


def test_two_edge_lists_list_endpoints_that_miss_the_threshold():
    edges = dp.Edges("l", "r", "s", 5)
    assert dp.evaluate(edges, edges, data=PAIRS, total_items=5).pairs == (0, 0, 0, 10)
    with pytest.raises(dp.InputError, match="total_items is 3, but the input lists 4"):
        dp.evaluate(edges, dp.Edges("l", "r", "s", 1), data=PAIRS, total_items=3)


def test_decimal_text_ids_are_ordered_by_value():
    truth = {"id": ["10", "9", "a", "-x"], "label": [1, 2, 3, 4]}
    pairs = {"l": ["10", "9", "a"], "r": ["9", "a", "-x"]}
    assert evaluate_edges(pairs, truth, dp.Edges("l", "r"), explain=1).merges[0].label == "9"


def test_dask_dataframe_is_an_edge_list():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    assert evaluate_edges(dd.from_pandas(pd.DataFrame(PAIRS), npartitions=2)).pairs == (2, 0, 0, 4)


def test_one_table_may_hold_labels_and_edges():
    table = TRUTH | {"parent": [1, 1, 2, 4]}
    assert dp.evaluate("label", dp.Edges("id", "parent"), data=table, on="id").pairs == (1, 1, 2, 2)


def test_empty_edge_list_gives_singletons(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("l,r,s\n")
    assert evaluate_edges(path).pairs == (0, 2, 0, 4)
    curve = sweep_edges(path)
    assert curve.to_arrow().num_rows == 0
    assert "no edge joins items" in str(curve)
    with pytest.raises(dp.InputError, match="no thresholds"):
        curve.best()


def test_repeated_labelled_row_counts_once():
    truth = {"id": [1, 2, 1, 3, 4, 4], "label": ["a", "a", "a", "b", "b", "b"]}
    assert evaluate_edges(data=truth).pairs == (2, 0, 0, 4)


@pytest.mark.parametrize("run", [evaluate_edges, sweep_edges])
@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("l", [1, None, 3], "has null ids"),
        ("r", [2.0, float("nan"), 4.0], "has null ids"),
        ("r", [2.0, 2.5, 4.0], "contains 2.5, which is not an integer"),
        (
            "r",
            [Decimal("2.0"), Decimal("2.5"), Decimal("4.0")],
            "holds decimals that are fractional",
        ),
        ("s", [0, 2**53 + 1, 1], "contains 9007199254740993, but thresholds are float64"),
        ("s", [0.9, None, 1.0], "has null or NaN values"),
        ("s", [0.9, float("nan"), 1.0], "has null or NaN values"),
    ],
)
def test_invalid_value_error_names_column_and_file(tmp_path, run, column, values, message):
    pq.write_table(pa.table(PAIRS), tmp_path / "a.parquet")
    pq.write_table(pa.table(PAIRS | {column: values}), tmp_path / "b.parquet")
    with pytest.raises(dp.InputError, match=f"Column '{column}' of .*b.parquet {message}"):
        run(tmp_path)


@pytest.mark.parametrize("run", [evaluate_edges, sweep_edges])
@pytest.mark.parametrize(
    ("rows", "keywords", "message"),
    [
        ("1,2,high", {}, "'s' of .*pairs.csv cannot be read as floats.*high"),
        ("1,2,", {}, "'s' of .*pairs.csv has null or NaN"),
        ("1,7,1", {}, "'r' of .*pairs.csv has ids that have no label, such as '7'.*unmatched"),
        ("a1,a2,1", {"unmatched": "drop"}, "No id is in both.*'l' of .*pairs.csv .* 'a1'"),
        ("1,2,1", {"data": {"id": [1, 2, 1], "label": [5, 5, 6]}}, "duplicated ids, such as '1'"),
        ("1,2,1", {"data": {"id": [1, 2, None], "label": [5, 5, 6]}}, "'id' has null ids"),
        ("1,2,1", {"data": {"id": [1, 2], "label": [5, None]}}, "'label' has null labels"),
        ("1,2,1", {"total_items": 3}, "total_items is 3, but the input lists 4"),
    ],
)
def test_invalid_data_raises_input_error(tmp_path, run, rows, keywords, message):
    (path := tmp_path / "pairs.csv").write_text(f"l,r,s\n{rows}\n")
    with pytest.raises(dp.InputError, match=message):
        run(path, **keywords)


def test_edge_lists_with_integer_and_text_ids_raise_input_error():
    edges, pairs = dp.Edges("l", "r"), {"l": ["a1"], "r": ["a2"]}
    with pytest.raises(dp.InputError, match=r"No id is in both.*'1'.*'a1'"):
        dp.evaluate(edges, edges, data=PAIRS, pred_data=pairs, total_items=10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dp.Edges([1], [2]), "column names, not a list"),
        (lambda: dp.Edges("l", "l"), "two id columns"),
        (lambda: dp.Edges("l", "r", threshold=1), "threshold needs a column"),
        (lambda: dp.Edges("l", "r", "s", float("nan")), "takes a number"),
        (lambda: dp.Edges("l", "r", "s", distance="d"), "not both"),
        (lambda: dp.evaluate([1, 2], EDGES), "Pass the table as data"),
        (lambda: dp.evaluate(EDGES, EDGES, data=PAIRS), "need total_items"),
        (lambda: dp.compare("label", [EDGES, "label"], data=TRUTH), "several candidates"),
        (lambda: evaluate_edges(on=None), "Pass on"),
        (lambda: evaluate_edges(on=["id", "label"]), "must name one column"),
        (lambda: evaluate_edges(pred_noise=-1), "pred_noise does not apply"),
        (lambda: evaluate_edges(count="id"), "count does not apply"),
        (lambda: evaluate_edges(by="part"), "no column 'part'"),
        (lambda: sweep_edges(pred=EDGES), "Omit it"),
        (lambda: sweep_edges(pred=dp.Edges("l", "r")), "similarity or distance column"),
        (lambda: sweep_edges(thresholds=0.5), "list of numbers"),
        (lambda: sweep_edges(thresholds=[]), "is empty"),
        (lambda: sweep_edges(explain=3), "explain is an option of evaluate"),
    ],
)
def test_invalid_option_raises_input_error(call, message):
    with pytest.raises(dp.InputError, match=message):
        call()


def test_sweep_names_sufficient_memory_limit_before_reading():
    ids, stages = np.arange(1_500_000), set()
    truth = {"id": ids, "label": ids}
    with pytest.raises(dp.LimitError, match="1,500,000 items") as error:
        sweep_edges(data=truth, memory_limit="300MB", progress=lambda name, _: stages.add(name))
    assert stages <= {"Planning"}
    (limit,) = re.findall(r"Set memory_limit to (\d+MB)", str(error.value))
    assert len(sweep_edges(data=truth, memory_limit=limit)) == 3


def test_sweep_rejects_pair_counts_beyond_int64():
    assert sum(sweep_edges(total_items=2**32).best().pairs) == 2**31 * (2**32 - 1)
    with pytest.raises(dp.LimitError, match="total_items up to"):
        sweep_edges(total_items=2**32 + 1)


def test_plan_describes_the_edge_stages():
    keywords = {"data": TRUTH, "pred_data": PAIRS, "on": "id"}
    planned_names = [stage.name for stage in describe_plan("label", {"": EDGES}, keywords).stages]
    names = {}
    evaluate_edges(progress=lambda name, _: names.setdefault(name))
    assert planned_names[:6] == [*names][:6]
    assert "Finding components" in planned_names

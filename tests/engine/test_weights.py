"""`weight`, against enumerated pairs and items in exact arithmetic."""

import json
import math
import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.engine.config import Strategy
from dask_pairs.model.options import RunDatasets
from dask_pairs.output.saved_runs import combine_saved_results
from tests.helpers.engine import create_small_config, run_python
from tests.helpers.items import expand_items, generate_rows


def compute_expected_scores(items, weights):
    """Return selected scores and the pair weights of `items`, given the weight of each row."""
    items = [(Fraction(weights[row]), truth, pred) for row, truth, pred in items if weights[row]]
    pairs = Counter()
    for left, right in combinations(items, 2):
        pairs[left[1] == right[1], left[2] == right[2]] += left[0] * right[0]
    yy, yn, ny, nn = (pairs[truth, pred] for truth in (True, False) for pred in (True, False))
    cells, rows, columns, maxima = Counter(), Counter(), Counter(), Counter()
    for weight, truth, pred in items:
        cells[truth, pred] += weight
        rows[truth] += weight
        columns[pred] += weight
        maxima[pred] = max(maxima[pred], cells[truth, pred])
    total, p, q, t = rows.total(), yy + yn, yy + ny, yy + yn + ny + nn

    def compute_mean(function):
        return (
            math.fsum(w * function(cells[i, j], rows[i], columns[j]) for w, i, j in items) / total
        )

    scores = {
        "pair_precision": yy / q,
        "sokal_sneath2": 2 * (yy + nn) / (2 * (yy + nn) + yn + ny),
        "hubert_gamma": (t * yy - p * q) / math.sqrt(p * q * (t - p) * (t - q)),
        "hubert_gamma_raw": t * yy - p * q,
        "purity": maxima.total() / total,
        "bcubed_precision": compute_mean(lambda cell, row, column: cell / column),
        "bcubed_recall": compute_mean(lambda cell, row, column: cell / row),
        "vi_split": compute_mean(lambda cell, row, column: math.log(row / cell)),
        "vi_merge": compute_mean(lambda cell, row, column: math.log(column / cell)),
        "mutual_info": compute_mean(
            lambda cell, row, column: math.log(cell * total / row / column)
        ),
    }
    return {name: float(value) for name, value in scores.items()}, [*map(float, (yy, yn, ny, nn))]


def assert_scores_match(result, items, weights):
    scores, pairs = compute_expected_scores(items, weights)
    assert result.scores(scores) == pytest.approx(scores, rel=1e-12, abs=1e-13)
    assert list(result.weights.pairs) == pytest.approx(pairs, rel=1e-12)
    assert result.n == len(items)


def generate_weighted_rows(seed, row_count):
    columns, rules = generate_rows(seed, row_count, is_text=seed % 3 == 1)
    rng, scale = random.Random(seed), 10.0 ** (7 * (seed % 5 - 2))
    columns["w"] = [scale * rng.choice([0, 0.1, 0.1, rng.random(), 40]) for _ in range(row_count)]
    columns["s"] = rng.choices(["a", None], k=row_count)
    return columns, rules


@pytest.mark.parametrize("seed", range(8))
def test_weighted_scores_and_slices_match_oracle(seed):
    columns, rules = generate_weighted_rows(seed, 100)
    counts = columns["c"] if seed % 2 else None
    result = dp.evaluate(
        "t", "p", data=pa.table(columns), weight="w", by="s", count=counts and "c", **rules
    )
    items = expand_items(columns, rules, counts)
    assert_scores_match(result, items, columns["w"])
    for label, slice_result in result.slices.items():
        slice_items = [item for item in items if columns["s"][item[0]] == label]
        assert_scores_match(slice_result, slice_items, columns["w"])


@pytest.mark.parametrize("seed", range(2))
def test_weighted_summary_does_not_depend_on_partitioning(seed, client):
    columns, rules = generate_weighted_rows(seed, 5000)
    table = pa.table(columns)
    expected = dp.evaluate("t", "p", data=table, weight="w", scheduler="sync", **rules).summary
    table = table.take(np.random.default_rng(seed).permutation(len(table)))
    config = create_small_config(20_000, forced_strategy=Strategy.SHUFFLE)
    for resources in {"threads": 3}, {"scheduler": client}:
        keywords = {"engine_config": config, **resources, **rules}
        assert dp.evaluate("t", "p", data=table, weight="w", **keywords).summary == expected


def test_equal_weights_give_unweighted_scores():
    columns, rules = generate_rows(3, 5000)
    table = pa.table(columns | {"one": [1] * 5000, "third": [1 / 3] * 5000})
    expected = dp.evaluate("t", "p", data=table, **rules).scores("all")
    assert dp.evaluate("t", "p", data=table, weight="one", **rules).scores("all") == expected
    scores = dp.evaluate("t", "p", data=table, weight="third", **rules).scores()
    expected["hubert_gamma_raw"] /= 3**4
    expected["split_join"] /= 3
    assert scores == pytest.approx({name: expected[name] for name in scores}, rel=1e-12)


def test_identical_weighted_clusterings_score_exactly_one():
    labels, weights = np.arange(70_000) % 700, np.random.default_rng(0).random(70_000)
    result = dp.evaluate(labels, labels + 1, weight=weights)
    assert set(result.scores("hubert_gamma,ari,nmi,v_measure,bcubed_f,purity").values()) == {1.0}
    assert result.score("variation_of_information") == 0
    assert result.weights.total == pytest.approx(math.fsum(weights), rel=1e-14)


def test_weighted_candidates_equal_separate_runs():
    columns, rules = generate_weighted_rows(2, 200)
    keywords = {"data": pa.table(columns | {"q": columns["p"][::-1]}), "weight": "w", **rules}
    for name, result in dp.compare("t", ["p", "q"], by="s", **keywords).items():
        assert result == dp.evaluate("t", name, by="s", **keywords)


def test_weights_follow_items_through_joins_and_edges():
    truth, weights = {"id": [1, 2, 3, 4, 5], "t": [7, 7, 8, 8, 9]}, [0.5, 2, 0, 3, 1e-3]
    pred = {"id": [5, 4, 3, 2, 1], "p": [5, 4, 1, 1, 1], "w": weights[::-1]}
    expected = dp.evaluate(truth["t"], pred["p"][::-1], weight=weights).weights.sums
    result = dp.evaluate("t", "p", data=truth, pred_data=pred, on="id", weight="w")
    assert result.weights.sums == expected
    keywords = {"pred_data": {"l": [2, 3], "r": [1, 2]}, "on": "id", "weight": "w"}
    result = dp.evaluate("t", dp.Edges("l", "r"), data=truth | {"w": weights}, **keywords)
    assert result.weights.sums == expected


def test_runs_in_separate_datasets_are_weighted():
    truth = {"id": [1, 2, 3], "t": [0, 0, 1], "w": [0.5, 2.0, 4.0]}
    runs = RunDatasets([{"id": [3, 2, 1], "p": labels} for labels in ([0, 0, 0], [0, 1, 1])])
    results = dp.compare("t", {"a": "p", "b": "p"}, data=truth, pred_data=runs, on="id", weight="w")
    assert [result.weights.pairs for result in results.values()] == [(1, 0, 10, 0), (1, 0, 0, 10)]


def test_unmatched_item_needs_a_weight_unless_dropped():
    truth = {"id": [1, 2], "t": [0, 0], "w": [0.5, 2.0]}
    pred = {"id": [2, 1, 3], "p": [0, 0, 0]}
    keywords = {"data": truth, "on": "id", "weight": "w"}
    with pytest.raises(dp.InputError, match="no column 'w'"):
        dp.evaluate("t", "p", pred_data=pred, unmatched="singleton", **keywords)
    assert dp.evaluate("t", "p", pred_data=pred, unmatched="drop", **keywords).weights.total == 2.5
    pred["w"] = [2.0, 0.5, 4.0]
    result = dp.evaluate("t", "p", pred_data=pred, unmatched="singleton", **keywords)
    assert result.weights.pairs == (1.0, 0.0, 10.0, 0.0)


@pytest.mark.parametrize("value", [-0.5, math.nan, None, math.inf])
def test_invalid_weight_error_names_column_and_file(value, tmp_path):
    for name, weight in ("a", 1.0), ("b", value):
        table = pa.table({"t": [0, 0], "p": [0, 1], "w": [0.5, weight]})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(dp.InputError, match=r"Column 'w' of .*b\.parquet.*weight"):
        dp.evaluate("t", "p", data=tmp_path, weight="w")


def test_weight_is_rejected_where_it_has_no_meaning():
    with pytest.raises(dp.InputError, match="unlisted items have no weights"):
        dp.evaluate("t", "p", data="missing.parquet", weight="w", total_items=9)
    with pytest.raises(dp.InputError, match="no estimator for weighted items"):
        dp.evaluate("t", "p", data="missing.parquet", weight="w", confidence=0.9)
    with pytest.raises(dp.InputError, match="not of contingency"):
        dp.contingency([0], [0], weight=[1.0])
    with pytest.raises(dp.InputError, match="is 0 for every scored item"):
        dp.evaluate([0], [0], weight=[0.0])
    result = dp.evaluate([0, 0, 1], [0, 1, 1], weight=[0.5, 1, 2])
    for name in "adjusted_mutual_info", "mcnemar", "matching_accuracy":
        with pytest.raises(dp.InputError, match=f"{name} has no meaning for weighted items"):
            result.score(name)
    assert list(result.to_dict()["not_computed"]) == ["mcnemar"]


@pytest.mark.parametrize("weights", [[0.5, 1, 2, 0], [1, 1, 1, 1]])
def test_weighted_result_is_preserved_by_save_and_load(weights, tmp_path):
    result = dp.evaluate([0, 0, 1, 1], [0, 1, 1, 1], weight=weights, by=[0, 0, 0, 1])
    result.save(tmp_path / "result.json")
    loaded_result = dp.load(tmp_path / "result.json")
    assert loaded_result == result and loaded_result.scores() == result.scores()
    assert loaded_result.weights == result.weights and loaded_result.weights.total == sum(weights)
    assert "weighted by weight" in str(loaded_result) and "weight='weight'" in repr(loaded_result)
    loaded_result.report(tmp_path / "report.html")
    assert f"(total {sum(weights)})" in (tmp_path / "report.html").read_text("utf-8")
    assert dp.Comparison(a=loaded_result).to_arrow()["total_weight"].to_pylist() == [sum(weights)]


def test_saved_results_with_different_weights_are_not_comparable():
    files = [
        (name, dp.evaluate([0, 0], [0, 1], weight=w)) for name, w in [("a", None), ("b", [1, 2])]
    ]
    with pytest.raises(dp.InputError, match="total weight of 3"):
        combine_saved_results(files, dp.Result)


def test_command_line_weighs_text_columns_and_exports(tmp_path):
    (tmp_path / "data.csv").write_text("t,p,w\na,x,1\na,x,1.0\na,y,2.5e0\nb,y,0.25\n")
    arguments = ["score", tmp_path / "data.csv", "--truth", "t", "--pred", "p", "--weight", "w"]
    arguments += ["--save-errors", tmp_path / "errors", "--keep", "w", "--format", "json"]
    arguments += ["--save-clusters", tmp_path / "clusters"]
    code = "import runpy; runpy.run_module('dask_pairs', run_name='__main__')"
    pairs = {"yy": 1.0, "yn": 5.0, "ny": 0.625, "nn": 0.5}
    document = json.loads(run_python(code, *arguments, check=True).stdout)
    assert document["weights"] == {"column": "w", "total": 4.75, "pairs": pairs}
    assert sorted(pq.read_table(tmp_path / "errors")["w"].to_pylist()) == [
        "0.25",
        "1",
        "1.0",
        "2.5e0",
    ]
    assert pq.read_table(tmp_path / "clusters").num_rows == 4


def test_weights_accept_python_decimals():
    result = dp.evaluate([0, 0], [0, 0], weight=[Decimal("0.5"), Decimal(3)])
    assert result.weights.pairs.yy == 1.5

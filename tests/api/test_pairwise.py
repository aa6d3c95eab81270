"""All-against-all scores, against separate `evaluate` calls."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import dask_pairs as dp
from dask_pairs.engine.stages import all_pairs
from tests.helpers.datasets import write_parts
from tests.helpers.engine import create_small_config


def generate_columns(row_count=600, cluster_count=150):
    rng = np.random.default_rng(0)
    base_labels = rng.integers(-1, cluster_count, row_count)
    return {
        name: np.where(
            rng.random(row_count) < rate, rng.integers(-1, cluster_count, row_count), base_labels
        )
        for name, rate in {"a": 0.0, "b": 0.1, "c": 0.3, "d": 1.0}.items()
    }


def assert_equal_to_separate_calls(pairwise, **keywords):
    keywords |= {f"truth_{rule}": keywords.get(f"pred_{rule}") for rule in ("noise", "ignore")}
    # The first and last columns cover the first and last mask bits.
    for truth, pred in product(pairwise.columns[:3] + pairwise.columns[3:][-2:], repeat=2):
        assert pairwise[truth, pred] == dp.evaluate(truth, pred, **keywords), (truth, pred)


@pytest.mark.parametrize("max_shard_bytes", [10**8, 8000])
@pytest.mark.parametrize(
    "rules",
    [
        {"nulls": "cluster"},
        {"nulls": "drop", "count": "count"},
        {"nulls": "singleton", "pred_noise": -1, "total_items": 700},
        {"nulls": "singleton", "pred_ignore": -1},
    ],
)
def test_pairwise_equals_separate_calls(rules, max_shard_bytes):
    data = pd.DataFrame(generate_columns()).assign(count=np.arange(600) % 3)
    data["b"] = data["b"].astype("Int64").mask(data["b"] < 9)
    config = create_small_config(max_shard_bytes)
    pairwise = dp.pairwise(data.columns[:4], data=data, engine_config=config, **rules)
    assert_equal_to_separate_calls(pairwise, data=data, **rules)


@pytest.mark.parametrize("variant", ["integers", "text", "counts", "many columns", "heavy cluster"])
def test_row_passes_equal_separate_calls(variant):
    columns, keywords = generate_columns(3000, 700), {}
    columns["a"] //= 8  # Clusters that exceed the limit of the linear search.
    columns["e"] = np.where(columns["b"] < 100, 3000 + np.arange(3000) // 2, columns["b"])
    if variant == "text":
        columns["b"] = np.char.add("a long prefix ", columns["b"].astype(str))
    elif variant == "many columns":  # More pairs than one mask has bits.
        columns |= {f"{name}2": columns[name].clip(5) for name in "abcd"}
    elif variant == "heavy cluster":
        columns["c"][::2] = 0
    names, stages = list(columns), set()
    if variant == "counts":
        columns["count"], keywords["count"] = np.arange(3000) % 3 * 700, "count"
    pairwise = dp.pairwise(
        names,
        data=columns,
        scheduler="sync",
        engine_config=create_small_config(
            20_000, max_aggregator_bytes=1000, cached_shard_bytes=4000
        ),
        progress=lambda stage, _: stages.add(stage),
        **keywords,
    )
    assert ("Clusters of column 5" in stages) == (variant != "heavy cluster")
    assert_equal_to_separate_calls(pairwise, data=columns, **keywords)


@pytest.mark.parametrize("rules", [{}, {"pred_noise": "0"}])
def test_large_tables_are_predicted_from_a_sample_and_stay_available(rules, monkeypatch):
    monkeypatch.setattr(all_pairs, "_SAMPLE_ROW_COUNT", 100)
    columns, stages = generate_columns(3000, 700), []
    columns["b"] = np.char.add("a long prefix ", columns["b"].astype(str))
    pairwise = dp.pairwise(columns, progress=lambda stage, _: stages.append(stage), **rules)
    assert ("Counting" in stages, "Clusters of column 1" in stages) == (bool(rules), not rules)
    assert_equal_to_separate_calls(pairwise, data=columns, **rules)
    side_rules = {"truth_noise": rules.get("pred_noise"), **rules}
    for truth, pred in ("a", "b"), ("c", "d"):
        expected = dp.contingency(columns[truth], columns[pred], **side_rules)
        assert dict(pairwise[truth, pred].table) == dict(expected)


def test_pairwise_on_workers_equals_separate_calls(client, tmp_path):
    columns = generate_columns(6000, 1500)
    columns["c"] = columns["c"].astype(str)
    data = write_parts(tmp_path / "data", 3, **columns)
    config = create_small_config(16_000, cached_shard_bytes=4000)
    pairwise = dp.pairwise(list(columns), data=data, scheduler=client, engine_config=config)
    assert_equal_to_separate_calls(pairwise, data=columns)


@pytest.mark.parametrize("name", ["ari", "pair_recall", "mutual_info", "matching_accuracy"])
def test_matrix_has_the_truth_in_rows(name):
    columns = generate_columns()
    expected = [[dp.evaluate(a, b).score(name) for b in columns.values()] for a in columns.values()]
    np.testing.assert_allclose(dp.pairwise(columns).matrix(name), expected, rtol=1e-12)


def test_pairwise_is_preserved_by_save_and_load(tmp_path):
    pairwise = dp.pairwise(pd.DataFrame(generate_columns()), name="seeds")
    pairwise = pairwise.check_requirements("ari>0.2")
    pairwise.save(tmp_path / "pairwise.json")
    loaded_result = dp.load(tmp_path / "pairwise.json")
    assert loaded_result == pairwise
    assert loaded_result.to_dict() == pairwise.to_dict()
    assert (loaded_result.meets_requirements, loaded_result["a", "b"].meets_requirements) == (
        False,
        True,
    )
    assert loaded_result.to_pandas().loc[("b", "a"), "yn"] == pairwise["a", "b"].pairs.ny
    assert (loaded_result.plot("ari").images[0].get_array() == pairwise.matrix("ari")).all()


def test_pairwise_html_escapes_column_names(tmp_path):
    pairwise = dp.pairwise({"<b>x": [0, 0, 1], "y": [0, 1, 1]})
    pairwise.report(tmp_path / "report.html")
    for page in pairwise._repr_html_(), (tmp_path / "report.html").read_text("utf-8"):
        assert "&lt;b&gt;x" in page
        assert "<b>x" not in page


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        (["a"], {}, "2 to 50 columns, not 1"),
        (["a", "a"], {}, "listed twice"),
        (["a", "b"], {"by": "c"}, "by is an option of evaluate"),
        (["a", "b"], {"truth_noise": -1}, "truth_noise is an option of evaluate"),
    ],
)
def test_invalid_pairwise_call_is_rejected_before_reading(columns, keywords, message):
    with pytest.raises(dp.InputError, match=message):
        dp.pairwise(columns, data="missing.parquet", **keywords)

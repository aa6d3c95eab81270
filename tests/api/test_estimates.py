"""Estimates from a truth sample, confidence intervals and paired differences."""

import csv
import io
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import dask_pairs as dp
from dask_pairs.output.result_view import ResultView
from dask_pairs.scores import ScoreSelection
from dask_pairs.scores.numerics.jackknife import compute_t_quantile
from tests.helpers.engine import create_loopback_client, create_small_config
from tests.helpers.ratio_estimators import estimate_exactly, solve_draw_rate

DESIGNS = ["clusters", "items"]


def generate_labels(cluster_count=600, seed=0):
    """Return a truth, and a prediction that both splits and merges its clusters."""
    rng = np.random.default_rng(seed)
    truth = np.arange(cluster_count).repeat(rng.geometric(0.25, cluster_count))
    pred = rng.integers(cluster_count, size=cluster_count)[truth]
    return truth, add_noise(pred, rng)


def add_noise(labels, rng):
    random_labels = rng.integers(2 * labels.max(), size=len(labels))
    return np.where(rng.random(len(labels)) < 0.15, random_labels, labels)


def draw_sample(truth, design, cluster_count, rng):
    """Return `truth` with nulls outside the sampled clusters."""
    population = np.unique(truth) if design == "clusters" else truth
    labels = rng.choice(population, cluster_count, replace=False)
    return pa.array(truth, mask=~np.isin(truth, labels))


TRUTH, PRED = generate_labels()
OTHER_PRED = add_noise(PRED, np.random.default_rng(1))
SAMPLE = draw_sample(TRUTH, "clusters", 150, np.random.default_rng(2))


@pytest.mark.parametrize("design", DESIGNS)
def test_estimates_equal_exact_ratio_estimators(design):
    result = dp.evaluate(SAMPLE, PRED, truth_sample=design)
    expected = estimate_exactly(SAMPLE.to_pylist(), PRED.tolist(), design)
    pair_count = math.comb(len(PRED), 2)
    pred_pairs = sum(math.comb(size, 2) for size in Counter(PRED.tolist()).values())
    yy = expected["pair_precision"] * pred_pairs
    truth_pairs = yy / expected["pair_recall"]
    yn, ny = truth_pairs - yy, pred_pairs - yy
    nn, covariance = pair_count - yy - yn - ny, pair_count * yy - truth_pairs * pred_pairs
    expected |= {
        "hubert_gamma": covariance / math.sqrt(truth_pairs * pred_pairs * (ny + nn) * (yn + nn)),
        "hubert_gamma_raw": covariance,
        "mcnemar": (yn - ny) / math.sqrt(yn + ny),
        "sokal_sneath1": yy / (yy + 2 * (yn + ny)),
        "sokal_sneath2": 2 * (yy + nn) / (2 * (yy + nn) + yn + ny),
        "bcubed_f": 2 / (1 / expected["bcubed_precision"] + 1 / expected["bcubed_recall"]),
    }
    for name, value in expected.items():
        estimate = result.estimates[name]
        assert estimate.value == result.score(name) == pytest.approx(float(value), rel=1e-11)
        assert estimate.low < estimate.value < estimate.high
    assert result.pairs == pytest.approx([*map(float, (yy, yn, ny, nn))], abs=1)
    assert (sum(result.pairs), result.pairs.yy + result.pairs.ny) == (pair_count, pred_pairs)
    assert result.estimates["HGS"] == result.estimates["hubert_gamma"]


def test_sample_statistics_exclude_unsampled_items():
    result = dp.evaluate(SAMPLE, PRED, truth_sample="clusters")
    matched_result = dp.evaluate(SAMPLE, PRED, nulls="drop")
    assert (result.truth_clusters, result.cells) == (
        matched_result.truth_clusters,
        matched_result.cells,
    )
    assert result.pred_clusters == dp.evaluate(TRUTH, PRED).pred_clusters
    assert (result.n, result.rules) == (len(PRED), {"unsampled": SAMPLE.null_count})
    assert result.table is result.heat_map is None


def test_interval_equals_leave_one_cluster_out_jackknife():
    labels = [label if label < 6 else None for label in TRUTH.tolist()]
    result = dp.evaluate(pa.array(labels), PRED, truth_sample="items", confidence=0.6)
    assert len(result.intervals.groups) == 6
    draw_rate = solve_draw_rate(labels)
    replicates = [
        estimate_exactly(
            [None if x == label else x for x in labels], PRED.tolist(), "items", draw_rate
        )
        for label in range(6)
    ]
    for name in replicates[0]:
        margin = stats.t.ppf(0.8, 5) * math.sqrt(5) * np.std([float(x[name]) for x in replicates])
        value, low, high = result.estimates[name]
        assert (low, high) == pytest.approx((max(value - margin, 0), min(value + margin, 1)))


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 4, 29, 255])
def test_t_quantile_equals_scipy(degrees_of_freedom):
    for confidence in 0.5, 0.95, 0.9999:
        expected = stats.t.ppf((1 + confidence) / 2, degrees_of_freedom)
        assert compute_t_quantile(confidence, degrees_of_freedom) == pytest.approx(expected)


def test_confidence_keeps_exact_results_of_full_truth():
    keywords = {"explain": 3, "by": TRUTH % 3, "truth_noise": [1, 2], "pred_noise": [3, 4, 5]}
    expected, result = (dp.evaluate(TRUTH, PRED, confidence=x, **keywords) for x in (None, 0.9))
    for name in "summary", "splits", "merges", "slices", "heat_map":
        assert getattr(result, name) == getattr(expected, name)
    assert not expected.estimates
    for name, (value, low, high) in result.estimates.items():
        assert low < value == expected.score(name) < high


def test_counts_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(4, size=len(PRED))
    rows = np.arange(len(PRED)).repeat(counts)
    result = dp.evaluate(SAMPLE, PRED, count=counts, truth_sample="items")
    assert result == dp.evaluate(SAMPLE.take(rows), PRED[rows], truth_sample="items")


def test_huge_counts_do_not_overflow():
    size = 2**49
    result = dp.evaluate([0, 0, 1, None], [0, 1, 1, 1], count=[size] * 4, truth_sample="clusters")
    expected = Fraction(3 * (size - 1), size - 1 + 2 * (3 * size - 1))
    assert result.score("pair_precision") == pytest.approx(float(expected), rel=1e-14)
    with pytest.raises(dp.LimitError, match="sampled clusters of 67,108,863 items"):
        dp.evaluate([0, 1], [0, 1], count=[2**26, 1], truth_sample="items")
    with pytest.raises(dp.LimitError, match=r"2\*\*52"):
        dp.evaluate([0, 1], [0, 1], count=[2**52, 1], confidence=0.9)


@pytest.mark.parametrize("singleton_count", [300, 50_000])
def test_noise_items_are_sampled_singletons(singleton_count):
    counts = np.append(np.ones_like(TRUTH), singleton_count)
    noise_result = dp.evaluate(
        np.append(TRUTH, -1),
        np.append(PRED, -1),
        count=counts,
        truth_noise=-1,
        pred_noise=-1,
        truth_sample="clusters",
    )
    labels = -1 - np.arange(singleton_count)
    expected = dp.evaluate(np.append(TRUTH, labels), np.append(PRED, labels), confidence=0.95)
    estimates = [result.estimates["bcubed_f"] for result in (noise_result, expected)]
    assert estimates[0].value == pytest.approx(estimates[1].value, rel=1e-14)
    widths = [high - low for _, low, high in estimates]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)


@pytest.mark.parametrize("design", [None, *DESIGNS])
def test_results_do_not_depend_on_partitioning(design, caplog):
    truth, pred = (labels.copy() for labels in generate_labels(1500))
    # Each side has a cluster that spans shards.
    truth[::3], pred[::3] = -1, -np.arange(len(pred))[::3]
    pred[1::3], truth[1::3] = -1, -np.arange(len(pred))[1::3] - 1
    names = pa.array(
        [f"a long truth label {x}" for x in truth], mask=(truth % 4 == 0) & bool(design)
    )
    keywords = {"truth_sample": design, "confidence": 0.9, "pred_noise": [7, 8]}
    expected = dp.evaluate(names, pred, scheduler="sync", **keywords)
    order = np.random.default_rng(0).permutation(len(pred))
    config = create_small_config(max_shard_bytes=16_000)
    with caplog.at_level("INFO", "dask_pairs"):
        result = dp.evaluate(
            names.take(order), pred[order], threads=2, engine_config=config, **keywords
        )
    assert "Summarizing again" in caplog.text
    assert result == expected


def test_join_on_workers_equals_null_labels():
    ids = np.arange(len(PRED))
    keywords = {"truth_sample": "items", "baseline": "old"}
    expected = dp.compare(SAMPLE, {"old": PRED, "new": OTHER_PRED}, **keywords)
    with create_loopback_client() as client:
        comparison = dp.compare(
            "truth",
            ["old", "new"],
            data=pa.table({"id": ids, "truth": SAMPLE}).drop_null(),
            pred_data=pa.table({"id": ids, "old": PRED, "new": OTHER_PRED}),
            on="id",
            scheduler=client,
            engine_config=create_small_config(max_shard_bytes=16_000),
            **keywords,
        )
    assert [x.intervals for x in comparison.values()] == [x.intervals for x in expected.values()]


def test_differences_are_paired():
    candidates = {"old": PRED, "renamed": PRED + 1, "new": OTHER_PRED}
    comparison = dp.compare(TRUTH, candidates, baseline="old")
    assert not comparison["old"].differences
    assert set(comparison["renamed"].differences.values()) == {(0, 0, 0)}
    old_estimate, new_estimate = (
        comparison[name].estimates["pair_precision"] for name in ("old", "new")
    )
    value, low, high = comparison["new"].differences["pair_precision"]
    assert value == new_estimate.value - old_estimate.value
    assert 0 < high - low < old_estimate.high - old_estimate.low


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_true_values(design):
    truth, pred = generate_labels(3000)
    rng, names = np.random.default_rng(3), ["hubert_gamma", "pair_recall", "bcubed_precision"]
    candidates = {"old": pred, "new": add_noise(pred, rng)}
    old_scores, new_scores = (
        result.scores(names) for result in dp.compare(truth, candidates).values()
    )
    hit_counts, sample_count = Counter(), 60
    for _ in range(sample_count):
        sample = draw_sample(truth, design, 100, rng)
        result = dp.compare(sample, candidates, truth_sample=design, baseline="old")["new"]
        document = result.to_dict(names)
        for name in names:
            for key, value in (
                ("estimates", new_scores[name]),
                ("differences", new_scores[name] - old_scores[name]),
            ):
                interval = document[key][name]
                hit_counts[key] += interval["low"] <= value <= interval["high"]
    for hit_count in hit_counts.values():
        assert 0.9 <= hit_count / (sample_count * len(names)) < 1


@pytest.mark.parametrize("draw_count", [300, 3000])
def test_item_sample_is_unbiased_when_clusters_are_drawn_repeatedly(draw_count):
    rng = np.random.default_rng(0)
    sizes = np.minimum(rng.zipf(1.8, 2000), 200)
    truth = np.arange(len(sizes)).repeat(sizes)
    is_split = (sizes[truth] >= 20) & (rng.random(len(truth)) < 0.4)
    pred = np.where(is_split, -1 - np.arange(len(truth)), truth)
    expected = dp.evaluate(truth, pred).score("bcubed_recall")
    samples = (draw_sample(truth, "items", draw_count, rng) for _ in range(20))
    estimates = [
        dp.evaluate(x, pred, truth_sample="items").estimates["bcubed_recall"] for x in samples
    ]
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(expected, abs=0.015)
    assert sum(low <= expected <= high for _, low, high in estimates) >= 18


def test_item_sample_of_every_cluster_gives_exact_scores():
    names = ["pair_precision", "pair_recall", "bcubed_f"]
    expected = dp.evaluate(TRUTH, PRED).scores(names)
    assert dp.evaluate(TRUTH, PRED, truth_sample="items").scores(names) == pytest.approx(expected)


def test_sparse_item_sample_is_summarized_once(caplog):
    with caplog.at_level("INFO", "dask_pairs"):
        result = dp.evaluate(
            [0, 0, 1, None], [0, 1, 2, 3], count=[2, 2, 2, 10**6], truth_sample="items"
        )
    assert "Summarizing again" not in caplog.text
    assert result.score("bcubed_recall") == 0.75


@pytest.mark.parametrize("design", DESIGNS)
def test_sample_without_errors_gives_clopper_pearson_interval(design):
    candidates = {"old": TRUTH, "new": TRUTH + 1}
    result = dp.compare(SAMPLE, candidates, truth_sample=design, baseline="old")["new"]
    low = stats.binomtest(150, 150).proportion_ci(0.95, method="exact").low
    for name in "pair_precision", "pair_recall", "pair_f", "bcubed_f":
        assert result.estimates[name] == pytest.approx((1, low, 1))
        assert result.differences[name] == pytest.approx((0, low - 1, 1 - low))


def test_one_sampled_cluster_gives_whole_range():
    result = dp.evaluate([0, 0, 0, None], [0, 0, 1, 1], truth_sample="clusters")
    assert result.estimates["pair_recall"] == (1 / 3, 0, 1)
    assert result.to_dict()["estimates"]["mcnemar"]["low"] is None


def test_sample_without_predicted_pairs_leaves_precision_undefined():
    result = dp.evaluate([0, 0, None, None], [0, 1, 2, 2], truth_sample="clusters")
    assert {"pair_precision", "hubert_gamma"} <= set(result.undefined)
    assert result.estimates["pair_recall"].value == 0
    with pytest.raises(KeyError, match="no interval for 'pair_precision'"):
        result.estimates["pair_precision"]
    with pytest.raises(dp.UndefinedScoreError, match="too few pairs"):
        result.score("pair_precision", force_finite=False)


def test_score_without_estimator_is_rejected():
    result = dp.evaluate(SAMPLE, PRED, truth_sample="clusters")
    with pytest.raises(dp.InputError, match="purity has no estimator"):
        result.score("purity")
    with pytest.raises(dp.InputError, match="need a full truth"):
        result.find_best_matches()
    assert result.scores("all") == {name: x.value for name, x in result.estimates.items()}
    assert "no estimator" in result.to_dict()["not_computed"]["normalized_mutual_info"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"truth_sample": "rows"}, "must be one of clusters, items"),
        ({"confidence": 95}, "confidence must be above 0"),
        ({"baseline": "c"}, "baseline is 'c', but the candidates are 'a', 'b'"),
        *(
            ({"truth_sample": "items", name: value}, f"{name} cannot be combined with truth_sample")
            for name, value in {
                "by": "g",
                "explain": 1,
                "save_table": "table",
                "total_items": 9,
                "truth_ignore": 0,
            }.items()
        ),
        ({"truth_sample": "items", "count": "n", "on": "id", "pred_data": "x"}, "in one row"),
    ],
)
def test_invalid_options_are_rejected_before_reading(keywords, message, tmp_path):
    with pytest.raises(dp.InputError, match=message):
        dp.compare("truth", ["a", "b"], data=tmp_path / "missing.parquet", **keywords)


def test_other_functions_reject_interval_options():
    edges, inputs = dp.Edges("left", "right", "p"), {"data": "missing", "on": "id"}
    with pytest.raises(dp.InputError, match="two or more candidates"):
        dp.evaluate([0], [0], baseline="pred")
    with pytest.raises(dp.InputError, match="not of contingency"):
        dp.contingency([0], [0], confidence=0.9)
    with pytest.raises(dp.InputError, match="not of sweep"):
        dp.sweep("truth", edges, confidence=0.9, **inputs)
    with pytest.raises(dp.InputError, match="not edges"):
        dp.evaluate("truth", dp.Edges("left", "right"), truth_sample="items", **inputs)


@pytest.mark.parametrize(
    ("truth_ids", "keywords", "message"),
    [
        ([1, 2], {}, "2 only in the prediction. If the truth is a sample .* truth_sample"),
        ([1, 9], {"truth_sample": "items"}, "lacks 1 of the truth's ids"),
        ([8, 9], {"truth_sample": "items", "unmatched": "singleton"}, "truth_sample is empty"),
    ],
)
def test_unmatched_ids_raise_error_with_cause(truth_ids, keywords, message):
    truth, pred = {"id": truth_ids, "t": [0, 0]}, {"id": [1, 2, 3, 4], "p": [0, 0, 0, 1]}
    with pytest.raises(dp.InputError, match=message):
        dp.evaluate("t", "p", data=truth, pred_data=pred, on="id", **keywords)


def test_csv_escapes_control_characters_of_baseline_name():
    name, stream = "\t=1+1\x1b[2J", io.StringIO()
    comparison = dp.compare([0, 0, 1], {name: [0, 0, 0], "new": [0, 0, 1]}, baseline=name)
    ResultView(comparison, ScoreSelection()).write_output("csv", stream)
    baseline_row, candidate_row = csv.DictReader(io.StringIO(stream.getvalue()))
    assert candidate_row["baseline"] == baseline_row["candidate"]
    assert candidate_row["baseline"].isprintable()

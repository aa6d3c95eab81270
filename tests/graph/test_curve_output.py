"""The scores and output formats of a curve, and the commands for edge lists."""

import io
import json
import math

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pyarrow import csv

import dask_pairs as dp
from dask_pairs.cli import main
from dask_pairs.output import curve_view
from dask_pairs.scores import REGISTRY, vectorized
from tests.helpers.edge_lists import create_edge_table, create_label_table, generate_graph

LABELS, EDGES = generate_graph(1, 120, 200, level_count=20)
KEYWORDS = {"data": create_label_table(LABELS), "pred_data": create_edge_table(EDGES), "on": "id"}
SWEEP = "sweep truth.parquet --truth label --on id --pred-data pairs.parquet --pred-edges l,r"


@pytest.fixture(scope="module")
def curve():
    return dp.sweep("label", dp.Edges("l", "r", "s"), **KEYWORDS)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in curve_view, vectorized:
        monkeypatch.setattr(module, "CHUNK_ROWS", 7)
    pq.write_table(KEYWORDS["data"], "truth.parquet")
    pq.write_table(KEYWORDS["pred_data"], "pairs.parquet")

    def run_checked_command(command, is_valid=True):
        outcome = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert (outcome.exit_code == 0) == is_valid, outcome.output
        return outcome.stdout if is_valid else outcome.stderr

    return run_checked_command


@pytest.mark.parametrize("labels", [LABELS, dict.fromkeys(LABELS, 0), {key: key for key in LABELS}])
def test_curve_scores_equal_those_of_evaluate(labels):
    names = [name for name, score in REGISTRY.items() if score.family == "pair"]
    names += "bcubed_precision", "bcubed_recall", "bcubed_f"
    chain = [(left, right, -1.0) for left, right in zip(LABELS, [*LABELS][1:], strict=False)]
    tables = {"data": create_label_table(labels), "pred_data": create_edge_table(EDGES + chain)}
    keywords, options = KEYWORDS | tables, {"finite_value": -7.0, "beta": 2}
    curve = dp.sweep("label", dp.Edges("l", "r", "s"), thresholds=[2, 0.8, 0.3, -1], **keywords)
    for row in curve.to_arrow(**options).to_pylist():
        result = dp.evaluate("label", dp.Edges("l", "r", "s", row["threshold"]), **keywords)
        expected = result.scores(names, **options)
        assert {name: row[name] for name in names} == pytest.approx(expected, rel=1e-12, abs=1e-14)


@pytest.mark.parametrize("name", ["pair_f", "ari", "bcubed_f", "pair_precision", "pair_recall"])
def test_best_is_first_row_with_highest_score(curve, name, monkeypatch):
    monkeypatch.setattr(vectorized, "CHUNK_ROWS", 3)
    expected = max(curve.to_arrow(name).to_pylist(), key=lambda row: row[name])
    best_point = curve.best(name)
    assert (best_point.threshold, best_point.pairs.yy) == (expected["threshold"], expected["yy"])


def test_invalid_score_request_raises_error(curve):
    for name in "normalized_mutual_info", "mcnemar":
        with pytest.raises(dp.InputError, match=name):
            curve.best(name)
    with pytest.raises(dp.InputError, match="beta"):
        curve.best("jaccard", beta=2)
    singletons = dp.sweep("label", dp.Edges("l", "r", "s"), thresholds=[2], **KEYWORDS)
    with pytest.raises(dp.UndefinedScoreError, match="every threshold"):
        singletons.best("pair_precision")
    with pytest.raises(dp.UndefinedScoreError, match=r"threshold 2\.0"):
        singletons.to_arrow("pair_precision", force_finite=False)


def test_all_formats_hold_the_same_curve(curve, run_command, tmp_path):
    expected = curve.to_arrow().to_pylist()
    text = run_command(f"{SWEEP} --similarity s --output curve.json --report curve.html")
    assert f"Best threshold: {curve.best().threshold}, with pair_f" in text
    assert f"{curve.best().threshold} * " in text
    assert run_command("show curve.json") == text
    assert dp.load("curve.json").to_arrow().to_pylist() == expected
    document = json.loads(run_command("show curve.json --format json --best ari"))
    assert document["curve"] == expected
    assert document["best"]["threshold"] == curve.best("ari").threshold
    csv_text = run_command(f"{SWEEP} --similarity s --format csv")
    assert csv.read_csv(io.BytesIO(csv_text.encode())).to_pylist() == expected
    page = (tmp_path / "curve.html").read_text()
    assert page.count("<polyline") == 7
    assert "Precision against recall" in page


def test_infinite_threshold_and_markup_are_preserved(run_command, tmp_path):
    pairs = {"<b>": [1, 2], "r": [2, 3], "s": [math.inf, -math.inf]}
    truth = {"id": [1, 2, 3], "label": [0, 0, 1]}
    curve = dp.sweep("label", dp.Edges("<b>", "r", "s"), data=truth, pred_data=pairs, on="id")
    curve.save("curve.json")
    document = json.loads(run_command("show curve.json --format json"), parse_constant=pytest.fail)
    assert [row["threshold"] for row in document["curve"]] == pairs["s"]
    curve.report("curve.html")
    assert "<b>" not in (tmp_path / "curve.html").read_text() + curve._repr_html_()


def test_edited_curve_file_raises_input_error(curve, tmp_path):
    curve.save(path := tmp_path / "curve.json")
    path.write_text(path.read_text().replace('"n": 120', '"n": 121'))
    with pytest.raises(dp.InputError, match="checksum"):
        dp.load(path)


def test_score_command_agrees_with_sweep_at_listed_thresholds(run_command):
    text = run_command(f"{SWEEP} --distance s --thresholds 0.5,0.1 --format json")
    rows = json.loads(text)["curve"]
    assert [row["threshold"] for row in rows] == [0.1, 0.5]
    command = f"score{SWEEP.removeprefix('sweep')} --distance s --threshold 0.1 --format json"
    pairs = json.loads(run_command(command))["pairs"]
    assert pairs == {name: rows[0][name] for name in ("yy", "yn", "ny", "nn")}


def test_score_command_reads_true_edges_without_header(run_command, tmp_path):
    (tmp_path / "truth.csv").write_text("1|2\n2|3\n")
    (tmp_path / "pred.csv").write_text("id,cluster\n1,5\n2,5\n3,6\n4,6\n")
    text = run_command(
        "score truth.csv --truth-no-header --truth-edges 1,2 --pred-data pred.csv --on id "
        "--pred cluster --format json"
    )
    assert json.loads(text)["pairs"] == {"yy": 1, "yn": 2, "ny": 1, "nn": 2}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (SWEEP, "--similarity or --distance"),
        (f"{SWEEP},s --similarity s", "LEFT,RIGHT"),
        (f"{SWEEP} --similarity s --thresholds high", "--thresholds"),
        (f"{SWEEP} --similarity s --scores purity", "pair and B-cubed"),
        (f"{SWEEP} --similarity s --best mcnemar", "no best value"),
        ("sweep truth.parquet --truth label", "--pred-edges"),
        ("score truth.parquet --truth label --pred id --threshold 1", "needs an edge list"),
        ("score truth.parquet --truth label --pred id --pred-edges l,r", "not both"),
    ],
)
def test_invalid_flags_fail_with_message(run_command, command, message):
    assert message in run_command(command, is_valid=False)

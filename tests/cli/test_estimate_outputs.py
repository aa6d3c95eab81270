"""Every output shows the estimates of a truth sample, and the scope of `--unmatched drop`."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp

COMMAND = "score sample.parquet --pred-data pred.parquet --on id --truth truth --pred old"
SAMPLE_COMMAND = f"{COMMAND} --truth-sample clusters"


@pytest.fixture(autouse=True)
def write_inputs(run_cli):
    """Pair precision is 1 on the matched items, and its estimate is 6 / 10."""
    pq.write_table(pa.table({"id": [0, 1, 3, 4, 6, 7], "truth": [*"aabbcc"]}), "sample.parquet")
    pred = {"id": range(9), "old": [0, 0, 0, 1, 1, 1, 2, 2, 3], "new": [0, 0, 0, 1, 1, 4, 2, 2, 3]}
    pq.write_table(pa.table(pred), "pred.parquet")


def test_outputs_show_estimate_as_score(run_cli):
    # The replicates are 2/3, 2/3 and 1/2, so the standard error is 1/9.
    text = run_cli(f"{SAMPLE_COMMAND} --output r.json --report r.html").stdout
    assert "estimates from a truth sample of 3 clusters" in text
    assert ["pair_precision", "0.600000", "0.121927", "1.000000"] in map(
        str.split, text.split("\n")
    )
    assert "has no estimator" in " ".join(text.split())
    assert run_cli("show r.json").stdout == text
    report = Path("r.html").read_text()
    for fragment in "0.6000", "95% interval: 0.1219 to 1.0000", "no estimator", "Estimated pairs":
        assert fragment in report
    document = json.loads(run_cli(f"{SAMPLE_COMMAND} --format json").stdout)
    assert document["estimates"]["pair_precision"] == pytest.approx(
        {"value": 0.6, "low": 0.6 - 4.3026527 / 9, "high": 1}
    )
    assert document["scores"] == {name: x["value"] for name, x in document["estimates"].items()}
    (row,) = csv.DictReader(run_cli(f"{SAMPLE_COMMAND} --format csv").stdout.splitlines())
    assert (row["pair_precision"], row["pair_precision_high"]) == ("0.6", "1.0")
    assert "purity" not in row
    assert json.loads(Path("r.json").read_text())["format_version"] > 1
    result = dp.load("r.json")
    assert result.score("pair_precision") == 0.6
    assert f"hubert_gamma={document['scores']['hubert_gamma']:.4f}" in repr(result)
    assert "truth_sample='clusters'" in repr(result)


def test_differences_are_preserved_by_save_and_load(run_cli):
    flags = "--pred new --baseline old --confidence 0.8 --output r.json --report r.html"
    assert "Paired differences" in run_cli(f"{SAMPLE_COMMAND} {flags}").stdout
    assert "Paired differences" in Path("r.html").read_text()
    result = dp.load("r.json")["new"]
    document = json.loads(Path("r.json").read_text())["candidates"]["new"]
    assert (document["baseline"], document["confidence"]) == ("old", 0.8)
    difference = result.differences["pair_precision"]
    assert difference._asdict() == document["differences"]["pair_precision"]
    assert difference.value == pytest.approx(0.75 - 0.6)
    result.save("new.json")
    assert dp.load("new.json") == result
    assert "Paired differences" in str(result)


def test_dropped_ids_are_stated_in_every_output(run_cli):
    command = f"{COMMAND} --unmatched drop"
    assert "matched items only" in run_cli(f"{command} --output r.json --report r.html").stdout
    assert "matched items only" in Path("r.html").read_text()
    assert "matched items only" in repr(dp.load("r.json"))
    for output_format in "json", "csv":
        assert "matched items only" in run_cli(f"{command} --format {output_format}").stdout


def test_separate_runs_give_differences_of_columns(run_cli):
    pred = pq.read_table("pred.parquet")
    for name in "old", "new":
        pq.write_table(pa.table({"id": pred["id"], "label": pred[name]}), f"{name}.parquet")
    runs = "--pred label --run old=old.parquet --run new=new.parquet --truth-sample clusters"
    run_cli(f"score sample.parquet --on id --truth truth {runs} --baseline old --output a.json")
    run_cli(f"{SAMPLE_COMMAND} --pred new --baseline old --output b.json")
    assert dp.load("a.json")["new"].differences == dp.load("b.json")["new"].differences != {}


def test_requirement_checks_estimate(run_cli):
    run_cli(f"{SAMPLE_COMMAND} --require pair_precision>=0.5")
    run_cli(f"{SAMPLE_COMMAND} --require pair_precision>=0.9", exit_status=3)
    run_cli(f"{SAMPLE_COMMAND} --require purity>=0", exit_status=1)

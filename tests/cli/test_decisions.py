"""`--require`, `--run`, `show` with several files, and `pairwise`."""

import csv
import io
import json
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

import dask_pairs as dp
from dask_pairs.cli import main
from dask_pairs.deploy.batch import SYSTEMS, driver
from dask_pairs.deploy.batch.base import BatchSystem
from dask_pairs.deploy.batch.submission import BatchJob

SCORE = "score labels.parquet --truth truth"


def test_failed_requirement_exits_with_3_and_is_in_every_output(run_cli):
    flags = "--require pair_recall>=0.6 --require pair_precision>0.5"
    command = f"{SCORE} --pred pred {flags} --output r.json --report r.html --format json"
    outcomes = json.loads(run_cli(command, exit_status=3).stdout)["requirements"]
    assert [(record["passed"], record["value"]) for record in outcomes] == [
        (True, 2 / 3),
        (False, 0.5),
    ]
    assert [outcome._asdict() for outcome in dp.load("r.json").requirements] == outcomes
    assert "FAILED" in Path("r.html").read_text("utf-8")
    assert "FAILED" in run_cli("show r.json").stdout
    output = run_cli(f"show r.json {flags} --format csv", exit_status=3).stdout
    rows = csv.DictReader(io.StringIO(output))
    assert [row["passed"] for row in rows if row["kind"] == "requirement"] == ["True", "False"]
    assert "FAILED" not in run_cli("show r.json --require pair_f>0.6 --beta 9 --scores all").stdout


def test_parameter_of_a_required_score_is_accepted(run_cli):
    command = f"{SCORE} --pred pred --scores ari --beta 2 --format json --output r.json"
    document = json.loads(run_cli(f"{command} --require pair_f>=0.5").stdout)
    assert list(document["scores"]) == ["ari"]
    assert document["requirements"][0]["value"] == 5 * 2 / (4 * 3 + 4)
    assert "No selected score" in run_cli(f"{command} --require rand>0", exit_status=1).stderr


def test_parameter_of_the_best_score_is_accepted(run_cli):
    Path("edges.csv").write_text("l,r,s\n1,2,0.9\n3,4,0.9\n5,6,0.5\n4,5,0.5\n")
    command = (
        "sweep labels.parquet --truth truth --on id --pred-data edges.csv --pred-edges l,r "
        "--similarity s --scores ari --best pair_f"
    )
    assert "Best threshold: 0.9" in run_cli(f"{command} --beta 1").stdout
    assert "Best threshold: 0.5" in run_cli(f"{command} --beta 9").stdout


@pytest.mark.parametrize("dataset_flag", ["--save-errors", "--save-clusters", "--save-table"])
@pytest.mark.parametrize("file_flag", ["--output saved/r.json", "--report saved/r.html"])
def test_output_file_in_a_saved_dataset_is_rejected(run_cli, dataset_flag, file_flag):
    Path("saved").mkdir()
    command = f"{SCORE} --pred pred {dataset_flag} saved {file_flag}"
    assert f"is in {dataset_flag} saved" in run_cli(command, exit_status=1).stderr
    assert not any(Path("saved").iterdir())


def test_requirement_fails_for_an_undefined_score_or_any_candidate(run_cli):
    output = run_cli(f"{SCORE} --pred one --require hubert_gamma>=0", exit_status=3).stdout
    assert "hubert_gamma is undefined" in output
    run_cli(f"{SCORE} --pred pred --pred one --require ari>0.1", exit_status=3)
    run_cli(f"{SCORE} --pred pred --pred noisy --require ari>0.1")


def test_requirement_uses_the_estimate_of_a_truth_sample(run_cli):
    Path("sample.csv").write_text("truth,pred\na,1\na,1\n,1\n,1\nb,2\nb,2\n")
    command = "score sample.csv --truth truth --pred pred --truth-sample clusters --format json"
    output = run_cli(f"{command} --require pair_precision>0.9", exit_status=3).stdout
    assert json.loads(output)["requirements"][0]["value"] == 0.5
    assert "no estimator" in run_cli(f"{command} --require nmi>0.9", exit_status=1).stderr


@pytest.mark.parametrize("expression", ["ari", "ari=>1", "ari>nan", "unknown>1", "pair_recall<60"])
def test_invalid_requirement_is_a_usage_error(run_cli, expression):
    run_cli("score missing.parquet --truth a --pred b --require", expression, exit_status=2)


@pytest.mark.parametrize("system_name", SYSTEMS)
@pytest.mark.parametrize(("bound", "exit_status"), [(0.6, 0), (0.7, 3)])
def test_submit_wait_exits_with_the_requirement_status(
    run_cli, monkeypatch, system_name, bound, exit_status
):
    def run_driver(job):
        Path(job.log_directory).mkdir()
        job_json = job.render_driver_script().partition("<<'END'\n")[2].removesuffix("END\n")
        invocation = CliRunner().invoke(main, ["submit", "driver"], input=job_json)
        assert invocation.exit_code == exit_status, invocation.output
        Path(job.stdout_path).write_text(invocation.stdout)
        return "1"

    # The driver runs in this process, on threads, and the batch system reports no exit code.
    system_type = type(SYSTEMS[system_name])
    monkeypatch.setattr(BatchJob, "submit_driver", run_driver)
    monkeypatch.setattr(driver, "start_batch_cluster", lambda *_: nullcontext("threads"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(system_type, "get_exit_status", BatchSystem.get_exit_status)
    monkeypatch.setattr(system_type, "list_active_jobs", lambda *_: [])
    command = (
        f"submit {system_name} labels.parquet --truth truth --pred pred --output r.json --wait "
        f"--cores 1 --memory 2GB --walltime 0:05:00 --require pair_recall>={bound}"
    )
    assert "0.666667" in run_cli(command, exit_status=exit_status).stdout


@pytest.mark.parametrize("alignment", ["--on id", "--by-position"])
def test_run_flags_compare_datasets(run_cli, alignment):
    Path("k=v.csv").write_text("id,pred\n" + "".join(f"{index},7\n" for index in range(1, 7)))
    command = f"{SCORE} --pred pred --run a=labels.parquet --run b=k=v.csv {alignment}"
    candidates = json.loads(run_cli(f"{command} --format json").stdout)["candidates"]
    assert {name: outcome["pairs"]["ny"] for name, outcome in candidates.items()} == {
        "a": 2,
        "b": 12,
    }
    assert "Counting" in run_cli(f"{command} --dry-run").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--run a", "NAME=PATH"),
        ("--run a=x --run a=y", "listed twice"),
        ("--run a=x --pred-data y", "replaces --pred-data"),
        ("--run a=x --run b=y --save-table t", "one table"),
    ],
)
def test_invalid_run_flags_are_rejected(run_cli, flags, message):
    assert message in run_cli(f"{SCORE} --pred pred --on id {flags}", exit_status=1).stderr


def test_show_compares_files_with_the_same_truth(run_cli):
    start_time = datetime.now(UTC).replace(microsecond=0)
    run_cli(f"{SCORE} --pred pred --output a.json --name nightly")
    run_cli(f"{SCORE} --pred one --output b.json")
    run_cli(f"{SCORE} --pred pred --total-items 1k --output c.json")
    candidates = json.loads(run_cli("show a.json b.json --format json").stdout)["candidates"]
    assert {name: outcome["pred"] for name, outcome in candidates.items()} == {
        "nightly": "pred",
        "b": "one",
    }
    assert start_time <= datetime.fromisoformat(candidates["b"]["started_at"]) <= datetime.now(UTC)
    assert "c.json has 1,000 items" in run_cli("show a.json c.json", exit_status=1).stderr


def test_pairwise_command_writes_every_format(run_cli):
    command = "pairwise labels.parquet --columns truth,pred --columns one --scores pair_precision"
    table = run_cli(f"{command} --output p.json --report p.html").stdout
    assert ["truth", "1.0000", "0.5000", "0.2000"] in [line.split() for line in table.splitlines()]
    assert "0.2000" in Path("p.html").read_text("utf-8")
    rows = csv.DictReader(io.StringIO(run_cli("show p.json --format csv").stdout))
    entries = json.loads(run_cli("show p.json --format json").stdout)["pairwise"]
    assert len(entries) == 6
    assert [(row["truth"], row["pred"], int(row["ny"])) for row in rows] == [
        (entry["truth"], entry["pred"], entry["pairs"]["ny"]) for entry in entries
    ]
    run_cli(f"{command} --require ari>0.1", exit_status=3)

import csv
import json
import logging
import os
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs import api
from dask_pairs.cli import main
from dask_pairs.cli.error_handling import format_flag
from dask_pairs.cli.progress import LogProgressReporter
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.option_declaration import list_options
from dask_pairs.model.options import OPTION_GROUPS
from dask_pairs.scores import REGISTRY, matching

SCORE_COMMAND = "score labels.parquet --truth truth --pred pred"
SUBMIT_COMMAND = (
    f"submit slurm --cores 2 --memory 4GB --output r.json {SCORE_COMMAND.removeprefix('score ')}"
)
EXPECTED_PAIRS = {"yy": 2, "yn": 1, "ny": 2, "nn": 10}


def run_and_parse_json(run_cli, command):
    return json.loads(run_cli(command, "--format", "json").stdout)


def test_every_keyword_has_a_documented_flag():
    flags = {flag for option in main.commands["score"].params for flag in option.opts}
    keywords = {option.name for option, _ in list_options(*OPTION_GROUPS)} - {
        "data",
        "progress",
        "whole_process",
    }
    assert {f"--{name.replace('_', '-')}" for name in keywords} <= flags

    docs_directory = Path(__file__).parents[2] / "docs"
    docs_text = (docs_directory / "cli.md").read_text() + (
        docs_directory / "clusters.md"
    ).read_text()
    flags |= {option.opts[0] for option in main.commands["submit"].commands["slurm"].params}
    assert [flag for flag in flags - {"data"} if flag not in docs_text] == []


def test_score_prints_json_table_and_csv(run_cli):
    invocation = run_cli(f"{SCORE_COMMAND} --format json")
    document = json.loads(invocation.stdout)
    assert (document["n"], document["pairs"], invocation.stderr) == (6, EXPECTED_PAIRS, "")
    assert document["scores"]["hubert_gamma"] == pytest.approx(0.45226701686664544, rel=1e-15)
    assert "0.452" in run_cli(SCORE_COMMAND).stdout
    assert "0.452267016866" in run_cli(f"{SCORE_COMMAND} --format csv").stdout


def test_score_flags_select_scores_and_parameters(run_cli):
    command = f"{SCORE_COMMAND} --scores pair_f,nmi --scores rand --beta 2 --average-method max"
    expected = dp.evaluate("truth", "pred", data="labels.parquet").scores(
        ["pair_f", "nmi", "rand"], beta=2, average_method="max"
    )
    assert run_and_parse_json(run_cli, f"{command} --output r.json")["scores"] == expected
    assert json.loads(Path("r.json").read_text())["scores"] == expected


def test_result_is_saved_when_a_score_is_undefined(run_cli):
    command = "score labels.parquet --truth truth --pred one --scores hubert_gamma"
    document = run_and_parse_json(run_cli, f"{command} --finite-value -1")
    assert (document["scores"], document["undefined"]) == ({"hubert_gamma": -1}, ["hubert_gamma"])
    invocation = run_cli(f"{command} --no-force-finite --output r.json", exit_status=1)
    assert "undefined" in invocation.stderr
    assert invocation.stdout == ""
    assert dp.load("r.json").n == 6


def test_undefined_score_only_in_result_file_does_not_fail(run_cli):
    run_cli("score labels.parquet --truth truth --pred truth --no-force-finite --output r.json")
    assert json.loads(Path("r.json").read_text())["undefined"] == ["mcnemar"]


@pytest.mark.parametrize("output_format", ["table", "json"])
def test_selected_scores_are_computed_once(run_cli, monkeypatch, output_format):
    solver = Mock(wraps=matching.find_max_weight_matching)
    monkeypatch.setattr(matching, "find_max_weight_matching", solver)
    run_cli(
        f"{SCORE_COMMAND} --scores psi --format {output_format} --output r.json --report r.html"
    )
    assert solver.call_count == 1
    assert list(json.loads(Path("r.json").read_text())["scores"]) == ["psi"]


def test_rule_labels_are_cast_to_column_type(run_cli):
    command = "score labels.parquet --truth truth --pred noisy --pred-noise -1 --pred-noise 1"
    assert run_and_parse_json(run_cli, command)["pairs"] == {"yy": 1, "yn": 2, "ny": 0, "nn": 12}


def test_score_joins_parquet_with_headerless_text(run_cli):
    Path("pred.txt").write_text("6\tNA\n5\tb\n4\tb\n3\tb\n2\ta\n1\ta\n")
    command = r"score labels.parquet --truth truth --on id --pred-data pred.txt --delimiter \t"
    command += " --pred-no-header --pred 2 --pred-on 1 --null-values NA --nulls singleton"
    assert run_and_parse_json(run_cli, command)["pairs"] == EXPECTED_PAIRS


def test_repeated_pred_flag_compares_candidates(run_cli):
    candidates = run_and_parse_json(run_cli, f"{SCORE_COMMAND} --pred noisy")["candidates"]
    assert [(name, result["pairs"]["yy"]) for name, result in candidates.items()] == [
        ("pred", 2),
        ("noisy", 3),
    ]


def test_score_accepts_volume_paths_without_columns(run_cli):
    np.save("truth.npy", [[0, 0, 1], [1, 2, 2]])
    np.save("pred.npy", [[0, 0, 1], [1, 1, 2]])
    assert run_and_parse_json(run_cli, "score truth.npy pred.npy")["pairs"] == EXPECTED_PAIRS
    assert (
        run_and_parse_json(run_cli, "score truth.npy --pred-data pred.npy")["pairs"]
        == EXPECTED_PAIRS
    )
    assert len(run_and_parse_json(run_cli, "score truth.npy pred.npy truth.npy")["candidates"]) == 2
    assert "one true volume" in run_cli("score truth.npy", exit_status=1).stderr
    assert "no columns" in run_cli("score truth.npy pred.npy --truth a", exit_status=1).stderr


def test_show_reads_saved_explanation_without_data(run_cli):
    run_cli(f"{SCORE_COMMAND} --output r.json --report first.html")
    os.remove("labels.parquet")
    document = run_and_parse_json(run_cli, "show r.json --scores all --report second.html")
    assert document["pairs"] == EXPECTED_PAIRS
    assert "adjusted_mutual_info" in document["scores"]
    assert [cluster["label"] for cluster in document["merges"]] == [1]
    assert all("<html" in Path(name).read_text() for name in ("first.html", "second.html"))
    os.rename("r.json", "result")
    assert "among the inputs" in run_cli("show result --report result", exit_status=1).stderr


def test_scores_command_lists_the_registry(run_cli):
    rows = csv.DictReader(run_cli("scores --format csv").stdout.splitlines())
    assert [row["name"] for row in rows] == list(REGISTRY)


def test_generate_prints_a_runnable_score_command(run_cli):
    hint = run_cli("generate join --rows 2k --file-rows 1e3", "my data").stderr
    arguments = shlex.split(hint.partition("dask-pairs score")[2])
    assert json.loads(run_cli("score --format json", *arguments).stdout)["n"] == 2000
    assert "not an integer" in run_cli("generate few other --rows 1.5", exit_status=2).stderr


@pytest.mark.parametrize("command", [SCORE_COMMAND, f"{SUBMIT_COMMAND} --dry-run"])
@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--scores hubert_gama", "Did you mean hubert_gamma"),
        ("--scores ,", "names no score"),
        ("--scores rand --beta 2", "accepts beta=2.0"),
        ("--average-method mode", "--average-method must be one of"),
        ("--output absent/r.json", "does not exist"),
        ("--output .", "names a directory"),
        ("--output ./link.json", "among the inputs"),
        ("--output same --report ./same", "its own path"),
        ("--output same --save-table ./same", "its own path"),
        ("--scores matching_accuracy", '".[matching]"'),
    ],
)
def test_invalid_flags_fail_before_evaluation(
    run_cli, monkeypatch, command, flags, expected_message
):
    monkeypatch.setattr(api, "evaluate", lambda *_, **__: pytest.fail("evaluate was called"))
    if ".[" in expected_message:
        monkeypatch.setitem(sys.modules, "scipy", None)
    os.symlink("labels.parquet", "link.json")
    if "--output" in flags:
        command = command.replace("--output r.json", "")
    invocation = run_cli(f"{command} {flags}", exit_status=1)
    assert expected_message in invocation.stderr
    assert (invocation.stdout, invocation.stderr.count("\n")) == ("", 1)


def test_file_in_input_directory_is_not_overwritten(run_cli):
    os.rename("labels.parquet", "labels")
    invocation = run_cli("score . --truth truth --pred pred --output labels", exit_status=1)
    assert "among the inputs" in invocation.stderr


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("absent.parquet", "does not exist"),
        ("--by region", "noisy"),
        ("--on id", "--pred-data"),
        ("--pred-data labels.parquet --on id --pred-on key", "key"),
        ("--save-table used", "is not empty"),
        ("--memory-limit lots", "--memory-limit must be a size such as '4GB', not 'lots'"),
        ("--pred-data http://me:secret@127.0.0.1:1/x --by-position", "contains credentials"),
    ],
)
def test_submit_validates_inputs_before_submission(run_cli, flags, expected_message):
    Path("used/subdirectory").mkdir(parents=True)
    invocation = run_cli(f"{SUBMIT_COMMAND} {flags} --dry-run", exit_status=1)
    assert expected_message in invocation.stderr
    assert "secret" not in invocation.output


def test_dry_run_prints_both_scripts_without_slurm(run_cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    scripts = run_cli(f"{SUBMIT_COMMAND} --dry-run --jobs 3 --queue long").stdout
    assert scripts.count("#!/usr/bin/env bash\n") == scripts.count("#SBATCH -p long\n") == 2
    assert "sbatch is not on the PATH" in run_cli(SUBMIT_COMMAND, exit_status=1).stderr
    assert os.listdir() == ["labels.parquet"]


def test_error_messages_escape_control_characters(run_cli):
    for command, exit_status in (SCORE_COMMAND, 1), ("scores", 2):
        message = run_cli(command, "\x1b]0;title\x07\nfile", exit_status=exit_status).stderr
        assert "\\x1b]0;title\\x07\\nfile" in message


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (t"Raise {OptionName('memory_limit')}.", "Raise --memory-limit."),
        (t"Pass {OptionName('on', 'ID')}, or count rows.", "Pass --on ID, or count rows."),
        (t"Use {OptionName('nulls', 'drop')}.", "Use --nulls drop."),
        (t"Use {OptionName('by_position', True)}.", "Use --by-position."),
        (t"Use {OptionName('force_finite', False)}.", "Use --no-force-finite."),
        (t"{OptionName('threads')} must be 1, for threads.", "--threads must be 1, for threads."),
        ("No 'pred_data' in /a/pred_data.", "No 'pred_data' in /a/pred_data."),
        ("save_table does not exist.", "save_table does not exist."),
    ],
)
def test_error_message_renders_only_option_names_as_flags(message, expected):
    assert InputError(message).format_message(format_flag) == expected


def test_verbose_flag_logs_escaped_info_records(run_cli, monkeypatch):
    evaluate = api.evaluate

    def log_and_evaluate(*labels, **keywords):
        logging.getLogger("dask_pairs.engine").info("Spilled to %s", "\x1b[2J")
        return evaluate(*labels, **keywords)

    monkeypatch.setattr(api, "evaluate", log_and_evaluate)
    assert "Spilled to \\x1b[2J\n" in run_cli(f"{SCORE_COMMAND} --verbose").stderr
    assert run_cli(SCORE_COMMAND).stderr == ""


def test_save_method_rejects_extension_of_another_format(tmp_path):
    with pytest.raises(InputError, match=r"must be \.json"):
        dp.evaluate([0, 1], [0, 1]).save(tmp_path / "x.csv")
    assert os.listdir(tmp_path) == []


def test_batch_job_logs_throttled_progress(run_cli, monkeypatch, capsys):
    timestamps = iter([0, 1, 11, 12, 30, 31, 32])
    report_progress = LogProgressReporter(lambda: next(timestamps))
    for fraction in 0, 0.1, 0.2, 0.3, 0.2, 1, 1:
        report_progress("Counting", fraction)
    messages = [line.split(" ", 2)[2] for line in capsys.readouterr().err.splitlines()]
    assert messages == ["Counting: 0%", "Counting: 20%", "Counting: 100%"]

    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert "Counting: 100%" in run_cli(SCORE_COMMAND).stderr


@pytest.mark.parametrize("flags", ["--null-values NA,NULL", "--null-values NA --null-values NULL"])
def test_null_values_flag_accepts_multiple_strings(run_cli, flags):
    Path("nulls.csv").write_text("t,p\nNA,1\n1,NULL\n1,1\n")
    document = run_and_parse_json(
        run_cli, f"score nulls.csv --truth t --pred p --nulls drop {flags}"
    )
    assert (document["n"], document["rules"]) == (1, {"truth_nulls": 1, "pred_nulls": 1})


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (f"{SCORE_COMMAND} --by one --by noisy", "--by"),
        (f"{SCORE_COMMAND} --truth=noisy", "--truth"),
        (f"{SCORE_COMMAND} --force-finite --no-force-finite", "--no-force-finite"),
        (f"{SUBMIT_COMMAND} --dry-run --cores 4", "--cores"),
        ("show r.json --beta 1 --beta 2", "--beta"),
        ("scores --format csv --format json", "--format"),
        ("generate few out --rows 10 --rows 20", "--rows"),
    ],
)
def test_repeated_single_valued_option_is_a_usage_error(run_cli, command, option):
    assert f"{option} was given 2 times" in run_cli(command, exit_status=2).stderr


@pytest.mark.parametrize(
    ("command", "extension"),
    [
        (f"{SCORE_COMMAND} --report x.pdf", ".html"),
        (f"{SCORE_COMMAND} --output x.csv", ".json"),
        (f"{SCORE_COMMAND} --output x.json.gz", ".json"),
        ("show r.json --report x.pdf", ".html"),
    ],
)
def test_extension_of_another_format_is_a_usage_error(run_cli, command, extension):
    assert f"must be {extension}" in run_cli(command, exit_status=2).stderr
    assert os.listdir() == ["labels.parquet"]


def test_report_method_rejects_extension_of_another_format(tmp_path):
    with pytest.raises(InputError, match=r"must be \.html"):
        dp.evaluate([0, 1], [0, 1]).report(tmp_path / "x.pdf")


def test_same_column_of_two_files_requires_pred_data(run_cli):
    Path("truth.csv").write_text("id,cluster\na,1\nb,1\n")
    Path("pred.csv").write_text("id,cluster\na,5\nb,6\n")
    invocation = run_cli("score truth.csv pred.csv --truth cluster --pred cluster", exit_status=1)
    assert "--pred-data" in invocation.stderr


def test_ignored_label_without_items_is_displayed_with_count_zero(run_cli, tmp_path):
    (tmp_path / "cells.csv").write_text("t,p\nunknown,1\nB,1\n")
    output = run_cli("score cells.csv --truth t --pred p --truth-ignore Unknown").stdout
    assert "Truth label ignored (dropped) 0" in " ".join(output.split())

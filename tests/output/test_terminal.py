"""The sentences and the length of the terminal output, through the command line."""

import re
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import dask_pairs as dp
from dask_pairs.cli import main
from dask_pairs.output.value_formatting import format_percentage
from tests.helpers.sample_results import PERFECT_CELLS, SMALL_CELLS, create_result

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 40, 300)
COLUMNS = {
    "truth": TRUTH,
    **{
        name: np.where(RNG.random(300) < error_rate, RNG.integers(0, 40, 300), TRUTH)
        for name, error_rate in {"bad": 0.5, "good": 0.1}.items()
    },
}
COLUMNS["similar"] = np.r_[COLUMNS["good"][:-1], 99]
SCORE = "score labels.parquet --truth truth --pred"
ENGINE_TERMS = re.compile(r"route|touched|cell|spill|thread|shard|\b(yy|yn|ny|nn)\b", re.IGNORECASE)


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(pa.table(COLUMNS), "labels.parquet")

    def run_command(command):
        runner = CliRunner(env={"COLUMNS": "80", "FORCE_COLOR": None})
        return runner.invoke(main, command.split(), catch_exceptions=False).stdout

    return run_command


def join_lines(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "command",
    [
        f"{SCORE} bad",
        f"{SCORE} bad --report r.html",
        f"{SCORE} bad --pred good --report r.html",
        "pairwise labels.parquet --columns truth,bad,good",
    ],
)
def test_default_output_fits_one_screen_without_engine_terms(run_command, command):
    text = run_command(command)
    assert 10 < len(text.splitlines()) <= 31
    assert max(map(len, text.splitlines())) <= 80
    assert not ENGINE_TERMS.search(text)
    assert re.search(r"Route +tree, 0 bytes spilled", run_command(f"{command} --verbose"))


def test_sentences_match_brute_force_pair_counts(run_command):
    splits, merges, correct_count = np.zeros(40, int), np.zeros(40, int), 0
    for left, right in combinations(zip(TRUTH, COLUMNS["bad"], strict=True), 2):
        splits[left[0]] += left[0] == right[0] and left[1] != right[1]
        merges[left[1]] += left[0] != right[0] and left[1] == right[1]
        correct_count += left == right
    lines = run_command(f"{SCORE} bad --explain 15").splitlines()
    for index, (verb, counts) in enumerate({"split": splits, "merged": merges}.items()):
        count, total = counts.sum(), counts.sum() + correct_count
        expected = f"{count:,} pairs are wrongly {verb}: {count / total:.1%} of the {total:,} "
        assert lines[3 + index].startswith(expected)
        fraction = np.sort(counts)[-10:].sum() / count
        assert lines[5 + index].startswith("The 10 worst")
        assert lines[5 + index].endswith(f" {fraction:.1%} of the wrongly {verb} pairs.")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("bad --pred good --baseline bad", r"good leads .* good minus bad is 0\..* excludes zero"),
        (
            "bad --pred good --baseline good",
            r"good leads .* bad minus good is -0\..* excludes zero",
        ),
        ("good --pred similar --baseline good", r"similar minus good .* includes zero"),
        ("bad --pred good --scores vi", r"good leads on vi, .* Score with --baseline for one"),
        ("bad --pred good --require ari>0.5", r"1 of 2 requirements failed: ari>0.5 for bad\."),
    ],
)
def test_comparison_states_best_candidate_and_interval(run_command, flags, expected):
    assert re.search(expected, join_lines(run_command(f"{SCORE} {flags}").split("\n\n")[1]))


def test_equal_candidates_tie_and_library_text_has_no_flags():
    text = str(dp.Comparison(a=create_result(SMALL_CELLS), b=create_result(SMALL_CELLS)))
    assert "a and b tie on hubert_gamma, at 0.4523." in text
    assert "Score with baseline for one." in join_lines(text)


def test_sentences_agree_with_counts_of_zero_and_one():
    assert "No pair is wrongly merged.\n3 of 3 true clusters (100%) are" in str(
        create_result(PERFECT_CELLS)
    )
    text = str(create_result(SMALL_CELLS, 1))
    assert "1 pair is wrongly split: 33.3% of the 3 that belong together." in text
    assert "The worst true cluster accounts for 100% of the wrongly split pairs." in text


@pytest.mark.parametrize(
    ("part", "total", "expected"),
    [(0, 0, "0%"), (1, 10**9, "<0.1%"), (10**20 - 1, 10**20, ">99.9%"), (7, 7, "100%")],
)
def test_format_percentage_never_rounds_to_zero_or_all(part, total, expected):
    assert format_percentage(part, total) == expected

import csv
import io
import json
import re
from dataclasses import fields

import pytest
from rich.cells import cell_len

from dask_pairs.comparison import Comparison
from dask_pairs.errors import UndefinedScoreError
from dask_pairs.model.explanation import Overlap, WrongCluster
from dask_pairs.model.labels import SINGLETON
from dask_pairs.model.result_data import Run
from dask_pairs.output.result_view import ResultView
from dask_pairs.output.score_list import write_score_list
from dask_pairs.output.value_formatting import (
    escape_control_characters,
    format_byte_size,
    format_score,
)
from dask_pairs.scores import DISPLAY_SCORES, REGISTRY, ScoreSelection
from tests.helpers.sample_results import (
    LARGE_COUNT_CELLS,
    ONE_CLUSTER_CELLS,
    PERFECT_CELLS,
    SMALL_CELLS,
    DictTable,
    create_comparison,
    create_edge_case_result,
    create_result,
    render_output,
)

FORMATS = ("table", "json", "csv")


@pytest.fixture(autouse=True)
def uncolored_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


def parse_csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def parse_ranking(text):
    return re.search(r"best first by \w+(.*)", text)[1].split()


def test_json_output_has_documented_keys():
    result = create_result(SMALL_CELLS, 1)
    document = json.loads(render_output(result, "json", ["hubert_gamma"]))
    assert dict(list(document.items())[:6]) == {
        "n": 6,
        "pairs": {"yy": 2, "yn": 1, "ny": 2, "nn": 10},
        "clusters": {"truth": 3, "pred": 3},
        "cells": 4,
        "scores": {"hubert_gamma": pytest.approx(0.45226701686664544, rel=1e-15)},
        "undefined": [],
    }
    parts = [{"label": 2, "size": 2}, {"label": 1, "size": 1}]
    assert document["merges"] == [
        {"label": 2, "size": 3, "parts": 2, "wrong_pairs": 2, "largest_parts": parts}
    ]
    assert document["cluster_statistics"]["pred"]["sizes"] == {"1": 1, "2": 1, "3": 1}
    assert document == result.to_dict(["hubert_gamma"])


def test_json_output_includes_every_run_field():
    document = create_result(SMALL_CELLS, run=Run(resumed_tasks=7)).to_dict()
    assert {field.name for field in fields(Run)} - document.keys() == {"versions"}
    assert document["resumed_tasks"] == 7


def test_json_output_includes_slices_and_candidates():
    document = json.loads(render_output(create_edge_case_result(), "json"))
    assert document["spilled_bytes"] == 2_500_000_000
    assert document["slices"][7]["label"] == {"hex": "00ff"}
    assert document["slices"][7]["scores"] == create_result(SMALL_CELLS).scores()
    candidates = json.loads(render_output(create_comparison(), "json"))["candidates"]
    assert candidates == {name: result.to_dict() for name, result in create_comparison().items()}


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_json_output_encodes_non_finite_scores_as_null(value):
    document = json.loads(
        render_output(create_result(ONE_CLUSTER_CELLS), "json", ["HGS"], finite_value=value)
    )
    assert (document["scores"], document["undefined"]) == ({"HGS": None}, ["HGS"])


@pytest.mark.parametrize("output_format", FORMATS)
def test_formats_report_rule_counts_and_missing_scores(output_format):
    result = create_result(ONE_CLUSTER_CELLS, rules={"pred_noise": 777})
    for results in result, Comparison(only=result):
        text = render_output(results, output_format, "all")
        assert "777" in text
        if output_format == "table":
            assert "hubert_gamma: undefined when" in text
            assert re.search("matching_accuracy.*: not computed", text.replace("\n", " "))
            continue
        row = parse_csv_rows(text)[0] if output_format == "csv" else json.loads(text)
        row = row["candidates"]["only"] if "candidates" in row else row
        assert "hubert_gamma" in row["undefined"]
        assert "matching_accuracy" in row["not_computed"]


@pytest.mark.parametrize("output_format", FORMATS)
def test_undefined_score_error_names_slice_and_writes_nothing(output_format):
    results = Comparison(
        run=create_result(SMALL_CELLS, slices={"eu": create_result(ONE_CLUSTER_CELLS)})
    )
    stream = io.StringIO()
    with pytest.raises(UndefinedScoreError, match="Candidate run: Slice eu: hubert_gamma"):
        ResultView(results, ScoreSelection(force_finite=False)).write_output(output_format, stream)
    assert stream.getvalue() == ""


def test_matching_score_is_computed_overall_and_skipped_for_slices():
    result = create_result(
        SMALL_CELLS, table=DictTable(SMALL_CELLS), slices={1: create_result(SMALL_CELLS)}
    )
    document = result.to_dict(["matching_accuracy"])
    assert document["scores"] == {"matching_accuracy": 5 / 6}
    assert list(document["slices"][0]["not_computed"]) == ["matching_accuracy"]


def test_csv_has_one_row_per_result_slice_split_and_merge():
    result = create_result(LARGE_COUNT_CELLS, 1, slices={-1: create_result(SMALL_CELLS)})
    rows = parse_csv_rows(render_output(result, "csv"))
    assert [(row["kind"], row["slice"]) for row in rows] == [
        ("overall", ""),
        ("split", ""),
        ("merge", ""),
        ("slice", "-1"),
    ]
    assert int(rows[0]["yy"]) == result.pairs.yy
    assert float(rows[0]["hubert_gamma"]) == result.score("hubert_gamma")
    assert int(rows[1]["wrong_pairs"]) == result.pairs.yn


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1+A1", "'-1+A1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\N{FULLWIDTH EQUALS SIGN}1", "'\N{FULLWIDTH EQUALS SIGN}1"),
        ("a\r=1", r"a\r=1"),
        (" =1", '\'" =1"'),
        ("-1", "-1"),
        ('a,"b"', 'a,"b"'),
    ],
)
def test_csv_escapes_formula_labels(label, cell):
    result = create_result(
        {(label, 0): 1, (label, 1): 1}, 1, slices={label: create_result(SMALL_CELLS)}
    )
    _, split_row, slice_row = parse_csv_rows(render_output(Comparison({label: result}), "csv"))
    assert (split_row["candidate"], split_row["label"], slice_row["slice"]) == (cell, cell, cell)


def test_terminal_output_is_complete_at_80_columns():
    text = render_output(create_edge_case_result(), "table")
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "285 items from gold/, " in text
    assert re.search(r"Predicted label is null \(dropped\) +4,321", text)
    for name in DISPLAY_SCORES:
        assert re.search(rf"{name} +{create_edge_case_result().score(name):.6f}", text)
    for title in "Worst splits", "Worst merges", "Slices":
        assert title in text


def test_terminal_output_counts_singleton_overlaps():
    parts = (Overlap("a", 3), *[Overlap(SINGLETON, 1)] * 4)
    result = create_result(SMALL_CELLS, splits=(WrongCluster("x", 12, 10, 63, parts),))
    assert "a (3), 9 singletons\n" in render_output(result, "table")


def test_terminal_output_escapes_markup_and_control_characters():
    text = render_output(create_edge_case_result(), "table")
    assert r"[red]run\x1b[0m" in text
    assert ":smile:" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("console_width", [20, 80, 200])
def test_terminal_output_never_truncates_numbers(monkeypatch, console_width):
    monkeypatch.setenv("COLUMNS", str(console_width))
    cells = {(2**100 + truth, pred): count for (truth, pred), count in LARGE_COUNT_CELLS.items()}
    result = create_result(cells, 1)
    numbers = [*result.pairs[:3], result.splits[0].size, result.score("hubert_gamma_raw")]
    for results in result, Comparison(large=result):
        words = render_output(results, "table", ["hubert_gamma_raw", "rand"]).split()
        assert {f"{number:,}" for number in numbers} | {str(2**100)} <= set(words)


def test_ascii_stream_receives_escaped_labels():
    for output_format in FORMATS:
        stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
        ResultView(create_edge_case_result(), ScoreSelection()).write_output(output_format, stream)
        assert rb"\u6771" in stream.buffer.getvalue()


def test_candidates_are_ranked_by_first_directional_score():
    best_first = ["perfect", "=middling", "lumped"]
    assert parse_ranking(render_output(create_comparison(), "table")) == best_first
    assert parse_ranking(render_output(create_comparison(), "table", finite_value=5)) == best_first
    assert (
        parse_ranking(render_output(create_comparison(), "table", ["mcnemar", "vi"])) == best_first
    )
    assert parse_ranking(render_output(create_comparison(), "table", ["pair_recall"])) == [
        "lumped",
        "perfect",
        "=middling",
    ]


def test_terminal_output_lists_30_largest_slices():
    slices = {f"s{size}": create_result({**PERFECT_CELLS, (3, 3): size}) for size in range(1, 41)}
    text = render_output(create_result(SMALL_CELLS, slices=slices), "table", ["rand"])
    assert "30 of 40" in text
    assert re.findall(r"^s(\d+)", text, re.MULTILINE) == [str(size) for size in range(40, 10, -1)]


@pytest.mark.parametrize("output_format", FORMATS)
def test_score_list_includes_every_registered_score(output_format):
    stream = io.StringIO()
    write_score_list(output_format, stream)
    text = stream.getvalue()
    if output_format == "table":
        assert set(REGISTRY) <= set(re.findall(r"^\w+", text, re.MULTILINE))
        assert max(map(len, text.splitlines())) <= 80
    else:
        rows = parse_csv_rows(text) if output_format == "csv" else json.loads(text)["scores"]
        assert [row["name"] for row in rows] == list(REGISTRY)
        assert all(row["formula"] for row in rows)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.0, "1.0000"),
        (0.0, "0.0000"),
        (-0.25, "-0.2500"),
        (0.99999987, "0.9999999"),
        (0.99996, "0.99996"),
        (3e-9, "3.0e-09"),
        (10**20, "100,000,000,000,000,000,000"),
    ],
)
def test_format_score_never_rounds_to_zero_or_one(value, text):
    assert format_score(value) == text


def test_format_byte_size_uses_decimal_units():
    assert list(map(format_byte_size, (999, 1500, 10**16))) == [
        "999 bytes",
        "1.5 kB",
        "10,000.0 TB",
    ]


def test_escape_control_characters_preserves_printable_text():
    assert escape_control_characters("é 東\\") == "é 東\\"
    assert escape_control_characters("a\x1b[0m\n\x9b\u202e\ud800") == r"a\x1b[0m\n\x9b\u202e\ud800"

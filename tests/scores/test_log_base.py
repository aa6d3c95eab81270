"""The `log_base` parameter, and the unit that each output states."""

import csv
import io
import json
from decimal import Decimal
from math import e, inf, log, nan

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.cli import main
from dask_pairs.scores import REGISTRY
from tests.helpers.exact_scores import (
    ANY_SIZE_TABLES,
    compute_from_cells,
    compute_information_scores,
)

SCORES_WITH_UNITS = ["mutual_info", "variation_of_information", "vi_split", "vi_merge"]


@pytest.fixture(scope="module")
def result():
    """Two truth clusters, each split in half: one bit of MI, and one bit of VI."""
    return dp.evaluate([0, 0, 1, 1], [0, 1, 2, 3], by=["a"] * 4)


@given(ANY_SIZE_TABLES, st.sampled_from([2, 10, e, 3, 1.001]))
def test_log_base_matches_exact_arithmetic(cells, log_base):
    exact_nats = compute_information_scores(cells)
    for name in SCORES_WITH_UNITS:
        expected = float(exact_nats[name] / Decimal(log_base).ln())
        actual = compute_from_cells(name, cells, log_base=log_base)
        assert actual == pytest.approx(expected, rel=1e-12, abs=1e-50)


def test_log_base_changes_only_scores_with_units(result):
    nats, bits = result.scores("all"), result.scores("all", log_base=2)
    assert {name for name in nats if nats[name] != bits[name]} == {*SCORES_WITH_UNITS} - {
        "vi_merge"
    }
    assert [name for name in REGISTRY if "log_base" in REGISTRY[name].parameters] == (
        SCORES_WITH_UNITS
    )


@pytest.mark.parametrize("log_base", [1, 0.5, 0, -2, inf, nan, "2", None])
def test_invalid_log_base_is_rejected(result, log_base):
    with pytest.raises(dp.DaskPairsError, match="log_base must be a finite number above 1"):
        result.score("vi", log_base=log_base)


@pytest.mark.parametrize(
    ("flags", "unit", "expected"),
    [
        ([], "nats", log(2)),
        (["--log-base", "2"], "bits", 1),
        (["--log-base", "4"], "base-4.0 units", 0.5),
    ],
)
def test_every_output_states_the_unit(result, tmp_path, flags, unit, expected):
    result.save(saved_path := tmp_path / "result.json")

    def run_show(*arguments):
        command = ["show", str(saved_path), "--scores", "vi,nmi", *flags, *arguments]
        invocation = CliRunner().invoke(main, command)
        assert invocation.exit_code == 0, invocation.output
        return invocation.stdout

    document = json.loads(run_show("--format", "json"))
    for scored_document in document, *document["slices"]:
        assert (scored_document["scores"]["vi"], scored_document["units"]) == (
            pytest.approx(expected),
            {"vi": unit},
        )
    rows = csv.DictReader(io.StringIO(run_show("--format", "csv")))
    assert [(float(row["vi"]), row["information_unit"]) for row in rows] == (
        [(pytest.approx(expected), unit)] * 2
    )
    terminal_text = run_show("--report", str(report_path := tmp_path / "report.html"))
    assert f"vi: in {unit}; lower is better." in terminal_text
    assert f"In {unit}." in report_path.read_text()
    assert (" nats" in report_path.read_text()) == (unit == "nats")

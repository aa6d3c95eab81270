"""The edge list benchmark, on a small dataset."""

import pytest

from benchmarks.edge_lists import THRESHOLD, TOOLS, ensure_edge_dataset, main


@pytest.mark.parametrize("library", ["polars", "duckdb"])
def test_peer_agrees_with_threshold_and_curve(tmp_path, library):
    pytest.importorskip(library)
    directory = ensure_edge_dataset(tmp_path, 20_000)
    answer = TOOLS["curve"](directory)
    assert TOOLS[f"{library}-20"](directory) == answer
    expected = {str(THRESHOLD): answer[str(THRESHOLD)]}
    assert TOOLS[library](directory) == TOOLS["threshold"](directory) == expected


def test_command_prints_a_row_for_each_tool(tmp_path, capsys):
    main(["--edges", "2000", "--data", str(tmp_path), "--tools", "threshold-2GB"])
    assert "| 2,000 | threshold-2GB | " in capsys.readouterr().out

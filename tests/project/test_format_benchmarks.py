"""The tools of each file format benchmark give the same pair counts."""

import pytest

from benchmarks.file_formats import CASES, ensure_case_files, run_trial
from benchmarks.job_spec import find_mismatched_keys


@pytest.mark.parametrize("case_name", ["jsonl", "jsonl-text", "arrow", "arrow-lz4"])
def test_peers_agree_with_dask_pairs(tmp_path, case_name):
    directory = ensure_case_files(tmp_path, case_name, 3000)
    first_answer, *other_answers = (
        run_trial(tool, directory, 1)["answer"] for tool in CASES[case_name].tools
    )
    assert first_answer["yy"] > 0
    assert [find_mismatched_keys(first_answer, answer) for answer in other_answers] == [[], []]

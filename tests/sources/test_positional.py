"""Alignment of two datasets by row number."""

import os
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_pairs.errors import InputError
from dask_pairs.sources.positional import align_by_position
from tests.helpers.source_reading import SCHEDULER, open_dataset, read_as_lists, write_parquet

ROW_COUNT = 40
file_boundaries = st.lists(st.integers(0, ROW_COUNT), max_size=12).map(
    lambda offsets: [0, *sorted(offsets), ROW_COUNT]
)


@given(file_boundaries, file_boundaries, st.integers(1, 9), st.integers(1, ROW_COUNT))
def test_rows_align_in_natural_file_order(
    tmp_path, parquet_boundaries, text_boundaries, row_group_size, split
):
    parquet_directory, text_directory = (Path(mkdtemp(dir=tmp_path)) for _ in range(2))
    for index, row_range in enumerate(pairwise(parquet_boundaries)):
        write_parquet(
            parquet_directory / f"part-{index}",
            {"row_group_size": row_group_size},
            t=list(range(*row_range)),
        )
    for index, row_range in enumerate(pairwise(text_boundaries)):
        (text_directory / f"part-{index}.csv").write_text(
            "\n".join(map(str, ["p", *range(*row_range)]))
        )
    aligned_dataset = align_by_position(
        open_dataset(parquet_directory, "t"), open_dataset(text_directory, "p"), SCHEDULER
    )
    assert read_as_lists(aligned_dataset, split) == [
        list(range(ROW_COUNT)),
        [str(row) for row in range(ROW_COUNT)],
    ]


def test_different_row_counts_are_rejected():
    with pytest.raises(InputError, match=r"has 2 rows but .* has 1"):
        align_by_position(
            open_dataset({"t": [1, 2]}, "t"), open_dataset({"p": [1]}, "p"), SCHEDULER
        )


def test_file_modified_after_counting_is_rejected(tmp_path):
    file = write_parquet(tmp_path / "a", p=[1, 2])
    aligned_dataset = align_by_position(
        open_dataset({"t": [1, 2]}, "t"), open_dataset(file, "p"), SCHEDULER
    )
    os.utime(file, (1, 1))
    with pytest.raises(InputError, match="changed"):
        read_as_lists(aligned_dataset)


@pytest.mark.parametrize("has_header", [True, False])
def test_trailing_nulls_in_one_column_files_do_not_shift_rows(tmp_path, has_header):
    datasets = []
    for side, contents in ("t", ["a\n\n", "\n", "b\nb\n\n"]), ("p", ["a\n\n\nb\n", "b\n\n"]):
        (directory := tmp_path / side).mkdir()
        for index, content in enumerate(contents):
            (directory / f"{index}.csv").write_text("1\n" * has_header + content)
        datasets.append(open_dataset(directory, "1", has_header=has_header))
    assert (
        read_as_lists(align_by_position(*datasets, SCHEDULER))
        == [["a", None, None, "b", "b", None]] * 2
    )


def test_empty_row_with_other_columns_is_rejected(tmp_path):
    (truth := tmp_path / "t.csv").write_text("t,other\n,\na,x\nb,x\n")
    (pred := tmp_path / "p.csv").write_text("p,other\na,x\nb,x\n,\n")
    with pytest.raises(InputError, match=r"t\.csv, line 2: The cells of this row are all empty"):
        read_as_lists(
            align_by_position(open_dataset(truth, "t"), open_dataset(pred, "p"), SCHEDULER)
        )

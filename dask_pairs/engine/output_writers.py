"""Checks the options that write Parquet datasets, and creates their writers."""

import os
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.options import DATASET_OPTIONS, Options
from dask_pairs.storage.discovery import is_path

if TYPE_CHECKING:
    from dask_pairs.storage.staged_dataset import DatasetWriter
    from dask_pairs.storage.table_format import TableWriter

_ERROR_COLUMNS = "truth", "pred", "is_split", "is_merged"


class OutputWriters(NamedTuple):
    """The writer of each of `DATASET_OPTIONS` that is set."""

    table: TableWriter | None = None
    clusters: DatasetWriter | None = None
    errors: DatasetWriter | None = None

    def list_active(self) -> list[DatasetWriter]:
        return [writer for writer in self if writer]


def create_output_writers(
    truth: object, preds: Mapping[str, object], options: Options
) -> OutputWriters:
    """Raises InputError if a directory is in use, or an output does not apply. Writes nothing."""
    paths = {name: getattr(options.outputs, name) for name in DATASET_OPTIONS}
    if not (paths := {name: path for name, path in paths.items() if path is not None}):
        return OutputWriters()
    if len(preds) > 1:
        raise InputError(
            t"{OptionName(next(iter(paths)))} holds one table, but there are {len(preds)} "
            t"candidates."
        )
    if "save_errors" in paths:
        _validate_error_columns(options)
        _validate_row_order([truth, *preds.values()], options.inputs.data)
    from dask_pairs.storage.staged_dataset import DatasetWriter
    from dask_pairs.storage.table_format import TableWriter

    # A checkpointed job that was killed leaves unfinished datasets.
    may_resume = options.resources.checkpoint is not None
    table_path = paths.get("save_table")
    writers = OutputWriters(
        None if table_path is None else TableWriter(table_path, replace_unfinished=may_resume),
        *(
            DatasetWriter(paths[name], name, replace_unfinished=may_resume)
            if name in paths
            else None
            for name in DATASET_OPTIONS[1:]
        ),
    )
    for left, right in combinations(paths, 2):
        left_path, right_path = (PurePath(os.path.realpath(paths[name])) for name in (left, right))
        if left_path.is_relative_to(right_path) or right_path.is_relative_to(left_path):
            raise InputError(
                t"{OptionName(left)} and {OptionName(right)} need separate directories, and "
                t"neither may contain the other."
            )
    for writer in writers.list_active():
        writer.validate_directory()
    return writers


def _validate_error_columns(options: Options) -> None:
    id_names = [*map(str, options.inputs.id_columns[0])] or ["row"]
    names = [*_ERROR_COLUMNS]
    for name in *id_names, *options.outputs.kept_columns:
        if name in names:
            raise InputError(
                t"{OptionName('save_errors')} would have two columns named {name!r}. It always "
                t"has {', '.join([*id_names, *_ERROR_COLUMNS])}, and then those of "
                t"{OptionName('keep')}."
            )
        names.append(name)


def _validate_row_order(arguments: list[object], data: object) -> None:
    """Raise InputError for a volume, which is read in the order of its chunks or its memory."""
    if any(sum(size > 1 for size in shape) > 1 for shape in _iter_shapes(arguments, data)):
        raise InputError(
            t"{OptionName('save_errors')} identifies an item by its row, so it needs "
            t"one-dimensional labels. Flatten the arrays, or use {OptionName('save_clusters')}."
        )


def _iter_shapes(arguments: list[object], data: object) -> Iterator[tuple[int, ...]]:
    from dask_pairs.sources.arrays.array_likes import convert_to_label_input

    if data is not None:
        names = set(map(str, arguments))
        arguments = (
            [data[key] for key in data if str(key) in names] if isinstance(data, Mapping) else []
        )
    for array in arguments:
        if is_path(array):
            yield convert_to_label_input(str(array), array).shape
        elif getattr(array, "ndim", 1) > 1:
            yield array.shape  # type: ignore[attr-defined]

"""Columns whose values are in `key=value` directory names, as in Hive partitioning."""

import os
from collections.abc import Callable, Sequence
from dataclasses import Field, replace
from typing import Any, ClassVar, NamedTuple, Protocol
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.sources.arrow_conversion import wrap_integers
from dask_pairs.sources.base import InputSpec
from dask_pairs.sources.null_values import create_ambiguous_null_error, get_null_strings
from dask_pairs.sources.schema import create_missing_column_error, find_field, list_field_names
from dask_pairs.storage.filesystem import Location

_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Constant(NamedTuple):
    """A column with one value throughout a file. Only a Delta table has typed scalars."""

    value: str | pa.Scalar | None

    def repeat(self, row_count: int) -> pa.Array:
        """Return an array of `row_count` copies of the value."""
        if self.value is None:
            return pa.nulls(row_count)
        if not isinstance(self.value, str):
            return pa.repeat(self.value, row_count)
        # From buffers, since `pa.array` imports pandas.
        text = self.value.encode()
        offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
        dictionary = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(text)])
        codes = wrap_integers(np.zeros(row_count, np.int32))
        return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)


# A column's path in an Arrow schema, or its constant value.
type FieldSource = tuple[str, ...] | Constant
# A function with the signature of `find_field_source`.
type SourceFinder = Callable[[Location, str, pa.Schema], tuple[FieldSource, pa.DataType]]


class _SourcePartition(Protocol):
    """A dataclass for rows of `file`. Each of `sources` is a `Constant` or selects a column."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    @property
    def file(self) -> Location: ...

    @property
    def sources(self) -> Sequence[object]: ...


def parse_partition_values(file: Location) -> dict[str, Constant]:
    """Return the value of each `key=value` directory above `file`."""
    pairs = (segment.split("=", 1) for segment in file.parent.path.split("/") if "=" in segment)
    return {
        _unescape_segment(key): Constant(
            None if value == _NULL_PARTITION_VALUE else _unescape_segment(value)
        )
        for key, value in pairs
    }


def find_field_source(
    file: Location, column: str, schema: pa.Schema
) -> tuple[FieldSource, pa.DataType]:
    """Return the source and type of `column`, from the `schema` or the directories of `file`.

    Raises MissingColumnError if neither has it.
    """
    if field := find_field(schema, column, file.name):
        return field
    if column in (partition_values := parse_partition_values(file)):
        return partition_values[column], pa.string()
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    if any(isinstance(index, dict) and index.get("name") == column for index in indexes):
        raise InputError(
            f"{file.name} has no column {column!r}, because pandas does not store an index that "
            "is a range. Write it with to_parquet(index=True), or call reset_index() first."
        )
    names = [*list_field_names(schema), *partition_values]
    raise create_missing_column_error(column, file.name, names)


def _unescape_segment(text: str) -> str:
    return unquote_to_bytes(os.fsencode(text)).decode(errors="backslashreplace")


def normalize_partition_values[P: _SourcePartition](
    partitions: list[P], spec: InputSpec
) -> tuple[list[P], set[int]]:
    """Parse values such as `k=NULL` and `k=3.0` as in delimited text.

    Returns the updated `partitions`, and the indices of the columns that come from directory names.
    """
    replacements: dict[int, dict[object, Constant]] = {}
    for index, column in enumerate(spec.columns):
        sources = dict.fromkeys(partition.sources[index] for partition in partitions)
        values = [source.value for source in sources if isinstance(source, Constant)]
        if texts := [value for value in values if value is not None]:
            location = f"the directory names of {partitions[0].file.parent.parent.name}"
            labels = _parse_labels(texts, column, location, spec.null_values)
            replacements[index] = {Constant(text): Constant(labels.get(text)) for text in texts}

    def replace_constants(partition: P) -> P:
        sources = list(partition.sources)
        for index, constants in replacements.items():
            if isinstance(source := sources[index], Constant):
                sources[index] = constants.get(source, source)
        return replace(partition, sources=tuple(sources))

    return list(map(replace_constants, partitions)) if replacements else partitions, {*replacements}


def _parse_labels(
    texts: list[str], column: str, location: str, null_values: Sequence[str] | None
) -> dict[str, str]:
    """Return the label of each of `texts` that is not null. Raises InputError if ambiguous."""
    null_strings = set(texts).intersection(get_null_strings(null_values))
    if null_strings and null_values is None:
        raise create_ambiguous_null_error(column, location, null_strings)
    labels = texts = [text for text in texts if text not in null_strings]
    if any("." in text or "+" in text for text in texts):
        from dask_pairs.sources.csv import number_format

        values = number_format.expand_exact_exponents(pa.array(texts, pa.string()))
        formats = number_format.detect_number_formats(values)
        (policy,) = number_format.infer_format_policies(column, [(location, formats)])
        labels = policy.normalize_values(values).to_pylist()
    return dict(zip(texts, labels, strict=True))

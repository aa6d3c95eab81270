"""Finds Arrow columns by name, and unifies their types across files."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from enum import Enum
from string.templatelib import Template

import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.base import ColumnInfo

TEXT_TYPES = {pa.string(), pa.large_string(), pa.string_view()}
BYTES_TYPES = {pa.binary(), pa.large_binary(), pa.binary_view()}
_MAX_DECIMAL128_PRECISION, _MAX_DECIMAL256_PRECISION = 38, 76
_LIST_TYPE_CLASSES = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


class MissingColumnError(InputError):
    """The input has no column named `column`."""

    column: str


class MixedTypesError(InputError):
    """A column has incompatible types in different files."""


class TypeCategory(Enum):
    """A group of Arrow types whose values are comparable labels."""

    NULLS = "nulls"
    INT = "numbers"
    UINT = "unsigned numbers"
    BOOL = "booleans"
    TEXT = "text"
    BYTES = "bytes"
    TIME = "dates"
    UUID = "UUIDs"

    @property
    def label_type(self) -> LabelType:
        overrides = {"NULLS": LabelType.INT, "TIME": LabelType.TEXT, "UUID": LabelType.TEXT}
        return overrides.get(self.name) or LabelType[self.name]


_WIDER_CATEGORIES = {TypeCategory.INT: TypeCategory.UINT, TypeCategory.TEXT: TypeCategory.BYTES}


def format_column_location(column: str, source: str) -> str:
    """Return the name of `column` and its file `source`, for an error message."""
    return f"Column {column!r} of {source}" if source else repr(column)


def get_value_type(type_: pa.DataType) -> pa.DataType:
    if isinstance(type_, pa.BaseExtensionType) and type_ != pa.uuid():
        return get_value_type(type_.storage_type)
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        return get_value_type(type_.value_type)
    return type_


def is_list_type(type_: pa.DataType) -> bool:
    """Return whether `type_` is a list of any layout. A map is not."""
    return isinstance(type_, _LIST_TYPE_CLASSES) and not pa.types.is_map(type_)


def get_type_category(type_: pa.DataType, column_location: str) -> TypeCategory:
    types = pa.types
    if type_ == pa.uuid():
        return TypeCategory.UUID
    if types.is_uint64(type_) or (types.is_decimal(type_) and type_.precision > 18):
        return TypeCategory.UINT
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return TypeCategory.INT
    if type_ in TEXT_TYPES:
        return TypeCategory.TEXT
    if type_ in BYTES_TYPES or types.is_fixed_size_binary(type_):
        return TypeCategory.BYTES
    if types.is_boolean(type_):
        return TypeCategory.BOOL
    if types.is_null(type_):
        return TypeCategory.NULLS
    if types.is_date(type_) or types.is_timestamp(type_):
        return TypeCategory.TIME
    hint = "Use integers, strings, bytes, booleans or dates, with one label per row."
    if types.is_struct(type_):
        hint = "Name one of its fields, as column.field."
    raise InputError(f"{column_location} has type {type_}, which cannot be a label. {hint}")


def get_integer_bounds(bit_count: int, is_signed: bool) -> tuple[int, int]:
    minimum = -(2 ** (bit_count - 1)) if is_signed else 0
    return minimum, minimum + 2**bit_count - 1


def _get_type_bounds(type_: pa.DataType) -> tuple[int, int]:
    if pa.types.is_integer(type_):
        return get_integer_bounds(type_.bit_width, pa.types.is_signed_integer(type_))
    return ColumnInfo.bounds


def _get_digit_counts(type_: pa.DataType) -> tuple[int, int]:
    if pa.types.is_decimal(type_):
        return type_.precision - type_.scale, max(0, type_.scale)
    return ColumnInfo.digit_counts


def merge_digit_counts(digit_counts: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return the smallest `ColumnInfo.digit_counts` that covers all of `digit_counts`."""
    integer_counts, fraction_counts = zip(*digit_counts, strict=True)
    return max(integer_counts), max(fraction_counts)


def get_decimal_type(digit_counts: tuple[int, int]) -> pa.DataType | None:
    """Return the decimal type for `digit_counts`, or None for integers or over 76 digits."""
    precision, scale = sum(digit_counts), digit_counts[1]
    if not scale or precision > _MAX_DECIMAL256_PRECISION:
        return None
    is_wide = precision > _MAX_DECIMAL128_PRECISION
    return pa.decimal256(precision, scale) if is_wide else pa.decimal128(precision, scale)


def unify_types(column: str, files: Iterable[tuple[pa.DataType, object]]) -> ColumnInfo:
    """Return the info of `column`, given its type in each file ("" for data in memory).

    Raises MixedTypesError if the types are incompatible, and InputError if one is unsupported.
    """
    files_by_category: dict[TypeCategory, object] = {}
    bounds: list[int] = []
    previous_type, is_real, digit_counts = None, False, []
    for file_type, file in files:
        if previous_type is not None and file_type == previous_type:
            continue
        previous_type, type_ = file_type, get_value_type(file_type)
        category = get_type_category(type_, format_column_location(column, str(file)))
        if category is not TypeCategory.NULLS:
            files_by_category.setdefault(category, file)
            bounds += _get_type_bounds(type_)
            is_real |= pa.types.is_floating(type_)
            digit_counts.append(_get_digit_counts(type_))
    for narrow_category, wide_category in _WIDER_CATEGORIES.items():
        if wide_category in files_by_category:
            files_by_category.pop(narrow_category, None)
    if len(files_by_category) > 1:
        (first, first_file), (second, second_file), *_ = files_by_category.items()
        raise MixedTypesError(
            f"Column {column!r} holds {second.value} in {second_file}, but {first.value} in "
            f"{first_file}. Write it with one type in all files."
        )
    if not files_by_category:
        return ColumnInfo(column, TypeCategory.NULLS.label_type, is_all_null=True)
    label_type = next(iter(files_by_category)).label_type
    return ColumnInfo(
        column,
        label_type,
        bounds=(min(bounds), max(bounds)),
        is_real=is_real,
        digit_counts=merge_digit_counts(digit_counts),
    )


def create_missing_column_error(
    column: str, source: str, names: Sequence[object], hint: str | Template = ""
) -> InputError:
    name_list = ", ".join(repr(name) for name in names[:30]) + (", ..." if len(names) > 30 else "")
    names_by_casefold = {str(name).casefold(): name for name in names}
    close_matches = get_close_matches(str(column).casefold(), names_by_casefold, n=1, cutoff=0.75)
    hint = f"Did you mean {names_by_casefold[close_matches[0]]!r}?" if close_matches else hint
    error = MissingColumnError(
        t"There is no column {column!r} in {source}. Its columns are: "
        t"{name_list or 'none'}.{' ' if hint else ''}{hint}"
    )
    error.column = column
    return error


def create_duplicate_column_error(column: str, source: str) -> InputError:
    return InputError(
        f"There are several columns named {column!r} in {source}. Rename all but one."
    )


def iter_fields(parent: Iterable[pa.Field]) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    """Yield the path and type of each field of `parent`, including nested struct fields."""
    for field in parent:
        yield (field.name,), field.type
        if pa.types.is_struct(field.type):
            yield from (((field.name, *path), type_) for path, type_ in iter_fields(field.type))


def find_field(
    schema: pa.Schema, column: str, source: str
) -> tuple[tuple[str, ...], pa.DataType] | None:
    """Return the path and type of `column`. A column named `a.b` precedes field b of a."""
    matches: list[tuple[tuple[str, ...], pa.DataType]] = [
        ((column,), schema.field(index).type) for index in schema.get_all_field_indices(column)
    ] or [field for field in iter_fields(schema) if ".".join(field[0]) == column]
    if len(matches) > 1:
        raise create_duplicate_column_error(column, source)
    return matches[0] if matches else None


def require_field(
    schema: pa.Schema, column: str, source: str
) -> tuple[tuple[str, ...], pa.DataType]:
    """As `find_field`, but raises MissingColumnError if `schema` lacks `column`."""
    if field := find_field(schema, column, source):
        return field
    raise create_missing_column_error(column, source, list_field_names(schema))


def list_field_names(schema: pa.Schema) -> list[str]:
    return [".".join(path) for path, type_ in iter_fields(schema) if not pa.types.is_struct(type_)]


def take_field(table: pa.RecordBatch | pa.Table, path: Sequence[str]) -> pa.Array:
    """Return the column or nested field of `table` at `path`."""
    column = table.column(path[0])
    for name in path[1:]:
        # Unlike `field`, `flatten` makes the field null wherever the struct is.
        column = column.flatten()[column.type.get_field_index(name)]
    return column

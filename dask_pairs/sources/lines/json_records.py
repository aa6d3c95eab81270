"""Parses one JSON line with the standard library, and converts its values to labels."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal

from dask_pairs.sources.lines.json_scanner import BOOLEAN, NULL, NUMBER, REAL, STRING
from dask_pairs.sources.text_partition import RowError, format_encoding_error

_EXACT_FLOAT_LIMIT = 2**53
_MAX_LISTED_DEPTH = 8
# Objects are tuples of pairs, which keep duplicate keys.
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_float=Decimal,
    parse_constant=lambda name: None if name == "NaN" else Decimal(name),
)

type _Pairs = tuple[tuple[str, object], ...]


def parse_fields(line: bytes, offset: int, columns: Sequence[str]) -> dict[str, object]:
    """Return the values of those dotted `columns` that `line` has.

    Raises RowError at `offset` unless `line` is one object with each such key once.
    """
    fields: dict[str, object] = {}

    def collect_fields(pairs: _Pairs, prefix: str) -> None:
        for key, value in pairs:
            name = prefix + key
            if any(f"{column}.".startswith(f"{name}.") for column in columns):
                if name in fields:
                    raise RowError(f"The object has the key {name!r} twice.", offset)
                fields[name] = value
                if isinstance(value, tuple):
                    collect_fields(value, f"{name}.")

    collect_fields(_parse_object(line, offset), "")
    return fields


def list_keys(line: bytes, offset: int) -> list[str]:
    """Return the dotted names of the fields of `line`."""

    def iter_keys(pairs: _Pairs, prefix: str) -> Iterator[str]:
        for key, value in pairs:
            if isinstance(value, tuple) and prefix.count(".") < _MAX_LISTED_DEPTH:
                yield from iter_keys(value, f"{prefix}{key}.")
            else:
                yield prefix + key

    return list(iter_keys(_parse_object(line, offset), ""))


def convert_value(value: object, column: str, offset: int, is_real: bool) -> tuple[int, bytes]:
    """Return the type of `value` and its label, or with `is_real` the text of any number.

    Raises RowError if it cannot be a label.
    """
    match value:
        case None:
            return NULL, b""
        case bool():
            return BOOLEAN, b"true" if value else b"false"
        case int() | Decimal() if is_real:
            return REAL, str(value).encode()
        case int():
            return NUMBER, b"%d" % value
        case str():
            try:
                return STRING, value.encode()
            except UnicodeEncodeError:
                raise RowError(format_encoding_error(), offset) from None
        case Decimal() if value.copy_abs() >= _EXACT_FLOAT_LIMIT:
            reason = f"{value:.17}, a float that is too large to be an exact integer."
        case Decimal() if value == int(value):
            return NUMBER, b"%d" % int(value)
        case Decimal():
            reason = f"{value!s:.60}, which is not an integer. Check the column name."
        case list():
            reason = "a list, which cannot be a label."
        case _:
            reason = f"an object. Name one of its fields, as {column}.field."
    raise RowError(f"The value of {column!r} is {reason}", offset)


def _parse_object(line: bytes, offset: int) -> _Pairs:
    hint = "JSON Lines has one complete object on each line."
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RowError(format_encoding_error(), offset)
    try:
        record = _DECODER.decode(line.decode(errors="surrogateescape").removeprefix("\ufeff"))
    except (ValueError, ArithmeticError, RecursionError) as error:
        reason = str(error)
        if isinstance(error, json.JSONDecodeError):
            reason = f"{error.msg}: column {error.colno}"
        raise RowError(f"The line is not valid JSON ({reason}). {hint}", offset) from None
    if not isinstance(record, tuple):
        raise RowError(f"The line is not a JSON object. {hint}", offset)
    return record

"""Rejects a spreadsheet's row of units or totals, which may as well be an item."""

import re
from collections.abc import Collection, Sequence

from dask_pairs.errors import InputError
from dask_pairs.sources.csv.dialect import Dialect
from dask_pairs.sources.text_partition import RowError, format_row

TAIL_BYTES = 1 << 13
ITEM_COMMENT = b"# item"
"""The comment line that declares the next row to be an item."""

_CORRECTION_HINT = "Remove the row or, if it is an item, insert the line '# item' above it."
_NUMBER_PATTERN = re.compile(r"[-+$€£(]*[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[%$€£)]*")
_BRACKETED_PATTERN = re.compile(r"\(.*\)|\[.*\]")
_TOTAL_PATTERN = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_MIN_LATER_ROW_COUNT = 2
# Among many files, a rare non-numeric label starts a few by chance.
_MIN_UNITS_FILE_FRACTION = 0.1


def starts_with_units(
    rows: Sequence[bytes], dialect: Dialect, null_strings: Collection[str]
) -> bool:
    """Whether each value of the first of `rows` is text above numbers, or alone in brackets."""
    if len(rows) <= _MIN_LATER_ROW_COUNT:
        return False
    first_values = {
        index: value
        for index, value in enumerate(dialect.decode_row(rows[0]))
        if value and value not in null_strings
    }
    if not first_values or any(map(_NUMBER_PATTERN.fullmatch, first_values.values())):
        return False
    for index, unit in first_values.items():
        is_bracketed, value_count = _BRACKETED_PATTERN.fullmatch(unit), 0
        for row in rows[1:]:
            value = "".join(dialect.decode_row(row)[index : index + 1])
            if value and value not in null_strings:
                is_text = not _NUMBER_PATTERN.fullmatch(value)
                if _BRACKETED_PATTERN.fullmatch(value) if is_bracketed else is_text:
                    return False
                value_count += 1
        if value_count < _MIN_LATER_ROW_COUNT:
            return False
    return True


def reject_units_rows(units_rows: Sequence[str | None]) -> None:
    """Raise InputError if enough of `units_rows`, the `Layout.units_row` of each file, are set."""
    descriptions = list(filter(None, units_rows))
    if descriptions and len(descriptions) >= _MIN_UNITS_FILE_FRACTION * len(units_rows):
        raise InputError(
            f"{descriptions[0]} differs from the rows below, as units do. {_CORRECTION_HINT}"
        )


def reject_total_row(tail: bytes, dialect: Dialect) -> None:
    """Raise RowError, with an offset from the end, if the last row of `tail` may be totals.

    Such a row has numbers after a word such as Total, which no other row of `tail` has as a value.
    """
    if dialect.column_count == 1 or not re.search(rb"total|sum", tail.lower()):
        return
    lines = tail.splitlines()
    while lines and (lines[-1].startswith(b"# ") or not lines[-1].strip(b' \t,;|"#')):
        lines.pop()
    if not lines or (len(lines) > 1 and lines[-2].startswith(ITEM_COMMENT)):
        return
    *other_rows, row = lines
    title, *values = list(filter(None, dialect.decode_row(row))) or [""]
    if (
        _TOTAL_PATTERN.fullmatch(title)
        and all(map(_NUMBER_PATTERN.fullmatch, values))
        and not any(
            title in dialect.decode_row(other_row)
            for other_row in other_rows
            if title.encode() in other_row
        )
    ):
        offset = tail.rindex(row) - len(tail)
        raise RowError(
            f"The last row {format_row(row)} may be a row of totals. {_CORRECTION_HINT}", offset
        )

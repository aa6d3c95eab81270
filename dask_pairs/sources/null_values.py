"""The strings that may mean null, in delimited text and in Hive directory names."""

from collections.abc import Container, Sequence

from dask_pairs.errors import InputError, OptionName

AMBIGUOUS_NULL_STRINGS = (
    *("NA", "NaN", "NULL", "\\N", "nan", "null", "N/A", "n/a", "<NA>"),
    *("#N/A", "#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"),  # The errors of spreadsheets.
)


def get_null_strings(null_values: Sequence[str] | None) -> Sequence[str]:
    """Return the strings that are not labels under the option `null_values`."""
    return AMBIGUOUS_NULL_STRINGS if null_values is None else null_values


def create_ambiguous_null_error(column: str, source: str, values: Container[str]) -> InputError:
    """Return the error for the `values` of `column` in `source` that may or may not mean null."""
    matches = " or ".join(text for text in AMBIGUOUS_NULL_STRINGS if text in values)
    return InputError(
        t"Column {column!r} of {source} contains {matches}, which may be a label or a missing "
        t"value. List the strings that mean null in {OptionName('null_values')}, or set "
        t"{OptionName('null_values', '')} if they are all labels."
    )

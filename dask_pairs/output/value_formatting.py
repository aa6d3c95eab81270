"""Formats labels and numbers for display."""

import math

from dask_pairs.model.labels import Label, Singleton
from dask_pairs.storage.credentials import redact_credentials

_MAX_LABEL_LENGTH = 40


def escape_control_characters(text: str) -> str:
    """Replace each non-printable character of `text` with its backslash escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_label(label: Label) -> str:
    """Return `label` as printable text. Empty and space-padded strings are quoted."""
    if label is None:
        return "(null)"
    if isinstance(label, Singleton):
        return "(singleton)"
    if isinstance(label, str):
        return escape_control_characters(
            label if label and label == label.strip() else f'"{label}"'
        )
    return repr(label)


def format_run_text(text: str) -> str:
    """Format a name or an option of a run, which may contain a URL with credentials."""
    return format_label(redact_credentials(text))


def format_short_label(label: Label) -> str:
    """Format `label` for a table cell. Only non-integer labels are truncated."""
    text = format_label(label)
    return text if isinstance(label, int) else truncate_middle(text, _MAX_LABEL_LENGTH)


def truncate_middle(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` in the middle, because ids often have a common prefix."""
    tail_length = (max_length - 1) // 2
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length - 1 - tail_length]}…{text[-tail_length:]}"
    )


def format_score(value: float, digit_count: int = 4) -> str:
    """Round `value` to `digit_count` decimals, or to more if it would display as 0 or 1."""
    if isinstance(value, int):
        return f"{value:,}"
    if 0 < abs(value) < 10**-digit_count:
        return f"{value:.1e}"
    if 0 < abs(value) < 1:
        digit_count = max(digit_count, math.ceil(-math.log10(1 - abs(value))))
    return f"{value:,.{digit_count}f}"


def format_percentage(part: float, total: float) -> str:
    """Format `part` / `total`. Only exact values display as 0% or 100%."""
    if part in (0, total):
        return "100%" if part else "0%"
    fraction = part / total
    return "<0.1%" if fraction < 0.001 else ">99.9%" if fraction > 0.999 else f"{fraction:.1%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_byte_size(byte_count: int) -> str:
    power = min((len(str(byte_count)) - 1) // 3, 4)
    return (
        f"{byte_count / 1000**power:,.1f} {' kMGT'[power]}B"
        if power
        else format_count(byte_count, "byte")
    )


def format_si_count(count: int) -> str:
    """Format `count` in at most four characters: 999, 1.2k, 340M."""
    if count < 1000:
        return str(count)
    power = (len(str(round(count, 3 - len(str(count))))) - 1) // 3
    value = count / 1000**power
    return f"{round(value, 1 if value < 10 else 0):g}{' kMGTPE'[power]}"

"""Markdown formatting for the generated references."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_format_row(header), "|---" * len(header) + "|", *map(_format_row, rows)]
    return "\n".join(lines)


def format_code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(re.sub(r'\s+', ' ', cell).replace('|', r'\|') for cell in cells)} |"

"""Renders sentences and display tables for a terminal. Numbers are never truncated or wrapped."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, Group
from rich.rule import Rule
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.findings import Finding

_COLUMN_GAP = 2
_CELL_STYLES = {"undefined": "yellow", "not computed": "yellow", "FAILED": "bold red"}


def render_text(
    title: str,
    lines: Sequence[str],
    tables: Iterable[DisplayTable],
    stream: TextIO,
    findings: Sequence[Finding] = (),
) -> str:
    """Return the text for the width and color support of `stream`."""
    console = Console(file=stream, force_jupyter=False, highlight=False)
    # All strings are wrapped in Text, so that rich does not parse labels as markup.
    with console.capture() as capture:
        console.print(Text(title, "bold"), *map(Text, lines), sep="\n", soft_wrap=True)
        console.line(bool(findings))
        for finding in findings:
            text = Text.assemble((finding.headline, "bold"), finding.detail)
            console.print(text, overflow="ignore" if console.width < 60 else None, crop=False)
        for table in tables:
            for min_widths in _paginate_columns(table, console.width):
                # rich would truncate the numbers of a page that is wider than the console.
                width = max(console.width, _add_widths(min_widths))
                page = _build_page(table, min_widths)
                console.line()
                if table.header[0]:
                    console.print(Text(table.title, "bold"))
                segments = console.render(page, console.options.update_width(width))
                console.print(Segments(segments), crop=False)
            for footnote in table.footnotes:
                console.print(Text(footnote, "dim"))
    return "".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines())


def _paginate_columns(table: DisplayTable, max_width: int) -> Iterator[dict[int, int]]:
    """Yield the minimum width of each column of a page, by index. Key columns are repeated."""
    page: dict[int, int] = {}
    for index, (_, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        texts = " ".join(cells).split() if table.can_wrap(index) else cells
        column = {index: max(map(cell_len, [_get_header(table, index), *texts]))}
        if len(page) > table.key_column_count and _add_widths(page | column) > max_width:
            yield page
            page = {key: page[key] for key in range(table.key_column_count)}
        page |= column
    yield page


def _add_widths(min_widths: dict[int, int]) -> int:
    return sum(min_widths.values()) + _COLUMN_GAP * (len(min_widths) - 1)


def _get_header(table: DisplayTable, column_index: int) -> str:
    """Return the column header. The table title replaces an empty first header."""
    return table.header[column_index] or ("" if column_index else table.title)


def _build_page(table: DisplayTable, min_widths: dict[int, int]) -> Table:
    page = Table(box=None, padding=(0, _COLUMN_GAP, 0, 0), pad_edge=False)
    for index, min_width in min_widths.items():
        page.add_column(
            Group(Text(_get_header(table, index)), Rule(style="dim not bold")),
            justify="right" if table.is_numeric(index) else "left",
            overflow="fold",
            width=None if table.can_wrap(index) else min_width,
        )
    for row in table.rows:
        page.add_row(*(Text(row[i], _CELL_STYLES.get(row[i], "")) for i in min_widths))
    return page

"""The table of strings that the terminal, the notebook view and the report display."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

_MAX_TRANSPOSED_ROWS = 4


@dataclass(frozen=True)
class DisplayTable:
    """A table of strings. Control characters are escaped; HTML is not."""

    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    footnotes: tuple[str, ...] = ()
    key_column_count: int = 1
    """The number of leading columns that identify a row. The others hold numbers."""
    has_text_column: bool = False
    """Whether the last column holds text, which may wrap."""

    def is_numeric(self, column_index: int) -> bool:
        return self.key_column_count <= column_index and not self.can_wrap(column_index)

    def can_wrap(self, column_index: int) -> bool:
        return self.has_text_column and column_index == len(self.header) - 1

    def to_portrait(self) -> DisplayTable:
        """Transpose a table of few rows, so that it fits a narrow screen."""
        if not 0 < len(self.rows) <= _MAX_TRANSPOSED_ROWS:
            return self
        (_, *keys), *rows = zip(self.header, *self.rows, strict=True)
        return replace(self, header=("", *keys), rows=rows)

"""Splits a text file by byte range, and reads a range in blocks of bounded size."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import ClassVar, Self

import pyarrow as pa

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.base import BATCH_BYTES, ReadOptions
from dask_pairs.sources.decompression import get_codec, open_decompressed
from dask_pairs.sources.partitions import FilePartition
from dask_pairs.storage.filesystem import Location

# An estimate, which only balances the work among tasks.
_COMPRESSION_RATIO = 4
_MIN_SEARCH_BYTES = 1 << 12


class RowError(InputError):
    """An invalid row at `offset` in a block. `open_blocks` adds the file name and line number."""

    def __init__(
        self, message: str | Template, offset: int = 0, is_syntax_error: bool = True
    ) -> None:
        super().__init__(message)
        self.offset = offset
        self.is_syntax_error = is_syntax_error
        """Whether the cause may be that the range starts or ends inside a quoted value."""


class UnterminatedRowError(RowError):
    """A row exceeds `ReadOptions.max_row_bytes`, or is incomplete at the end of the range."""


@dataclass
class BlockReader:
    """The bytes of a range, of which a parser consumes the complete rows of one block at a time."""

    read: Callable[[int], bytes]
    offset: int
    """The offset of `text` in the file."""
    max_row_bytes: int
    text: bytes = b""

    def iter_text(self, block_bytes: int, padding: bytes = b"") -> Iterator[bytes]:
        """Yield the unconsumed bytes, extended by about `block_bytes` and then by `padding`.

        A missing final line feed is added. Raises UnterminatedRowError if too many bytes remain
        unconsumed, or any at the end.
        """
        self.text, last_byte = padding, b"\n"
        while True:
            remainder = self.text.removesuffix(padding)
            if (max_read_bytes := self.max_row_bytes + 1 - len(remainder)) <= 0:
                raise UnterminatedRowError(
                    f"{format_row(remainder)} exceeds the limit of {self.max_row_bytes:,} bytes."
                )
            chunk = self.read(min(max(block_bytes, len(remainder)), max_read_bytes))
            if not chunk and last_byte == b"\n":
                break
            chunk = chunk or b"\n"
            self.text, last_byte = b"".join([remainder, chunk, padding]), chunk[-1:]
            del chunk  # Its memory can then serve the parser, which avoids page faults.
            yield self.text
        if remainder:
            raise UnterminatedRowError(f"The row {format_row(remainder)} does not end.")

    def consume(self, byte_count: int) -> None:
        self.text, self.offset = self.text[byte_count:], self.offset + byte_count


@dataclass(frozen=True)
class TextPartition[Key](FilePartition[Key]):
    """The lines in a byte range of one file. Offsets refer to the decompressed text in UTF-8."""

    encoding: str | None
    options: ReadOptions
    row_bytes: float = 1.0
    """The mean size of a row in the sample."""
    is_splittable: bool = True
    start: int = 0
    stop: int | None = None
    """Both offsets advance to the next line start, except at the file's boundaries."""
    is_first: bool = True

    LINE_END_PATTERN: ClassVar[re.Pattern[bytes]] = re.compile(rb"\n")

    @property
    def estimated_bytes(self) -> int:
        return self._end_offset * (_COMPRESSION_RATIO if get_codec(self.file) else 1) - self.start

    @property
    def row_count(self) -> int:
        return max(1, round(self.estimated_bytes / self.row_bytes))

    @property
    def _end_offset(self) -> int:
        return self.fingerprint[0] if self.stop is None else self.stop

    @property
    def _is_seekable(self) -> bool:
        return not get_codec(self.file) and _is_utf8(self.encoding)

    def split(self, row_count: int) -> Sequence[Self]:
        return self.split_evenly(-(-self.row_count // max(row_count, 1)))

    def split_evenly(self, partition_count: int) -> Sequence[Self]:
        """Return `partition_count` consecutive ranges of equal size, or this one if it cannot."""
        if partition_count < 2 or not (self.is_splittable and self._is_seekable):
            return [self]
        byte_count, indices = self.estimated_bytes, range(partition_count)
        starts = [self.start + byte_count * index // partition_count for index in indices]
        return [
            replace(self, start=start, stop=stop, is_first=self.is_first and not index)
            for index, start, stop in zip(indices, starts, [*starts[1:], self.stop], strict=True)
        ]

    @contextmanager
    def open_blocks(self) -> Iterator[BlockReader]:
        """Open the range. Raises a RowError as an InputError that names the file and the line."""
        with (
            self.file.detect_changes(self.fingerprint),
            open_text(self.file, self.encoding) as stream,
        ):
            reader = BlockReader(*self._seek_range(stream), self.options.max_row_bytes)
            try:
                yield reader
            except RowError as error:
                line_number = self._find_line_number(reader.offset + error.offset)
                raise InputError(t"{self.file.name}, line {line_number:,}: {error}") from None

    def _seek_range(self, stream: pa.NativeFile) -> tuple[Callable[[int], bytes], int]:
        """Return a function that reads the range from `stream`, and the offset of its first row."""
        start, stop = self.start, self._end_offset
        if not self._is_seekable:
            stream.read(start)
            return stream.read, start
        if not self.is_first:
            start = self._find_next_line_start(stream, start, stop)
        if self.stop is not None and start <= stop:
            stop = self._find_next_line_start(stream, stop, self.fingerprint[0])
        stream.seek(start := min(start, stop))
        return lambda byte_count: stream.read(min(byte_count, stop - stream.tell())), start

    def _find_next_line_start(self, stream: pa.NativeFile, offset: int, max_offset: int) -> int:
        """Return the first line start after `offset`, or else the end or past `max_offset`."""
        search_bytes = _MIN_SEARCH_BYTES
        while offset <= max_offset:
            text = stream.read_at(search_bytes, offset)
            if match := self.LINE_END_PATTERN.search(text):
                return offset + match.end()
            if len(text) < 2:
                return offset + len(text)
            # Reads overlap by one byte, since a CR may be half of a CRLF.
            offset, search_bytes = offset + len(text) - 1, min(2 * search_bytes, BATCH_BYTES)
        return offset

    def _find_line_number(self, offset: int) -> int:
        """Return the line number at `offset`. It rereads the file, so parsing counts no lines."""
        line_number, last_byte = 1, b""
        with open_text(self.file, self.encoding) as stream:
            while offset and (chunk := stream.read(min(offset, BATCH_BYTES))):
                line_number += count_line_ends(last_byte + chunk) - count_line_ends(last_byte)
                offset, last_byte = offset - len(chunk), chunk[-1:]
        return line_number


@contextmanager
def open_text(file: Location, encoding: str | None) -> Iterator[pa.NativeFile]:
    """Open `file` as a stream of UTF-8. Raises InputError if it is invalid in `encoding`."""
    with open_decompressed(file) as stream:
        if _is_utf8(encoding):
            yield stream
            return
        try:
            yield pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        except UnicodeError as error:
            raise InputError(format_encoding_error(f"{file.name} ({error})", encoding)) from None


def format_encoding_error(subject: str = "The row", encoding: str | None = None) -> Template:
    """Return the error message for a `subject` whose bytes are invalid in `encoding`."""
    return (
        t"{subject} is not {encoding or 'UTF-8'} text. Set {OptionName('encoding')} to the "
        t"file's encoding, such as utf-16 or cp1252. A compressed file needs its extension: .gz, "
        t".bz2, .xz, .zst or .lz4."
    )


def format_row(row: bytes) -> str:
    """Return the start of `row` as a string literal, for an error message."""
    return repr(row[:80].decode(errors="replace"))


def count_line_ends(text: bytes) -> int:
    """Return the number of LF, CR and CRLF sequences in `text`."""
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def _is_utf8(encoding: str | None) -> bool:
    return encoding is None or codecs.lookup(encoding).name.startswith("utf-8")

"""Opens a file as a stream of decompressed bytes, rejecting trailing or corrupt data."""

import io
import lzma
from collections.abc import Buffer, Iterator
from contextlib import contextmanager

import pyarrow as pa

from dask_pairs.storage.filesystem import Location

_CODECS = {"gz": "gzip", "gzip": "gzip", "bgz": "gzip", "bz2": "bz2", "xz": "xz"}
_CODECS |= {"zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_CORRUPTION_HINT = "If the file is truncated or corrupt, write it again."
_READ_BYTES = 1 << 16


def get_codec(file: Location) -> str | None:
    """Return the compression codec that the extension of `file` names, if any."""
    return _CODECS.get(file.path.rpartition(".")[2].lower())


@contextmanager
def open_decompressed(file: Location) -> Iterator[pa.NativeFile | io.BufferedReader]:
    """Open `file` for reading. Raises InputError if it is corrupt or unreadable."""
    codec = get_codec(file)
    with file.translate_errors(hint=_CORRUPTION_HINT), file.open() as source:
        if codec == "xz":
            yield io.BufferedReader(_XzReader(source))
        else:
            # Arrow rejects trailing bytes, which the standard library's `bz2.open` ignores.
            yield pa.CompressedInputStream(source, codec) if codec else source


class _XzReader(io.RawIOBase):
    """Concatenated xz streams. `lzma.open` silently stops at padding or a corrupt stream."""

    def __init__(self, source: pa.NativeFile) -> None:
        self._source = source
        self._decompressor = lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view, output = memoryview(buffer), b""
        while not output:
            compressed_bytes = b""
            if self._decompressor.eof:
                if not (compressed_bytes := self._skip_padding()):
                    return 0
                self._decompressor = lzma.LZMADecompressor()
            elif self._decompressor.needs_input:
                compressed_bytes = self._source.read(_READ_BYTES)
                if not compressed_bytes:
                    raise OSError("truncated xz stream")
            try:
                output = self._decompressor.decompress(compressed_bytes, len(view))
            except lzma.LZMAError as error:
                raise OSError(error) from None
        view[: len(output)] = output
        return len(output)

    def _skip_padding(self) -> bytes:
        """Return the first bytes of the next stream, or no bytes at the end of the file."""
        compressed_bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not compressed_bytes and (chunk := self._source.read(_READ_BYTES)):
            compressed_bytes = chunk.lstrip(b"\0")
        return compressed_bytes

"""Writes delimited text files, and configures how they are read."""

import gzip
import lzma


def write_text(directory, content, name="a.csv"):
    """Write the string or bytes `content`, with the codec of `name`, and return the path."""
    content_bytes = content if isinstance(content, bytes) else content.encode()
    codec = {"gz": gzip, "xz": lzma}.get(name.rpartition(".")[2])
    (path := directory / name).write_bytes(
        codec.compress(content_bytes) if codec else content_bytes
    )
    return path


def get_block_options(byte_count):
    """Return read options with samples and blocks of `byte_count` bytes, which rows then cross."""
    return dict.fromkeys(["sample_bytes", "csv_block_bytes", "line_block_bytes"], byte_count)

import lzma
from contextlib import suppress

import pyarrow as pa
import pytest

from dask_pairs.errors import InputError
from tests.helpers.source_reading import read_dataset

CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz"}


def compress_streams(suffix):
    streams = []
    for content in b"t,p\n1,2\n", b"3,4\n":
        if suffix == "xz":
            streams.append(lzma.compress(content))
            continue
        sink = pa.BufferOutputStream()
        with pa.CompressedOutputStream(sink, CODECS[suffix]) as stream:
            stream.write(content)
        streams.append(sink.getvalue().to_pybytes())
    return streams


@pytest.mark.parametrize("padding_size", [0, 4, 512, 200_000])
def test_xz_stream_padding_is_skipped(tmp_path, padding_size):
    streams = compress_streams("xz")
    (path := tmp_path / "a.xz").write_bytes(
        b"".join(stream + bytes(padding_size) for stream in streams)
    )
    assert read_dataset(path, "p") == [["2", "4"]]


@pytest.mark.parametrize("suffix", CODECS)
def test_concatenated_streams_give_all_rows_or_an_error(tmp_path, suffix):
    first_stream, second_stream = compress_streams(suffix)
    (path := tmp_path / f"a.{suffix}").write_bytes(first_stream + second_stream)
    assert read_dataset(path, "p") == [["2", "4"]]
    path.write_bytes(first_stream + bytes(4) + second_stream)
    with suppress(InputError):
        assert read_dataset(path, "p") == [["2", "4"]]
    for corrupt_stream in (
        b"\xff" + second_stream[1:],
        *(second_stream[:size] for size in range(1, len(second_stream))),
    ):
        path.write_bytes(first_stream + corrupt_stream)
        with pytest.raises(InputError, match="truncated or corrupt"):
            read_dataset(path, "p")

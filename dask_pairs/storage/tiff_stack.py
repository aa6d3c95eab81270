"""Reads regions of a TIFF image or stack through tifffile, one strip or tile at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dask_pairs.errors import InputError, import_extra
from dask_pairs.storage.filesystem import FileFingerprint, Location


@dataclass(frozen=True)
class TiffStack:
    """A region of a stack. It holds the offsets of its segments, so a read parses one page."""

    file: Location
    fingerprint: FileFingerprint
    dtype: np.dtype
    shape: tuple[int, ...]
    segment_shape: tuple[int, int]
    segments: NDArray[np.int64]
    """The offset, byte count and index in its page of each segment, by plane, row and column."""
    origin: tuple[int, ...] = (0, 0)
    """The row and column at which the region starts in its first segment."""

    @property
    def chunks(self) -> tuple[int, ...]:
        return (1,) * (len(self.shape) - 2) + self.segment_shape

    def select_region(self, region: tuple[slice, ...]) -> TiffStack:
        axes = list(zip(region[-2:], self.origin, self.segment_shape, strict=True))
        segment_slices = [
            slice((start + axis.start) // size, -(-(start + axis.stop) // size))
            for axis, start, size in axes
        ]
        return replace(
            self,
            shape=tuple(axis.stop - axis.start for axis in region),
            segments=self.segments[*region[:-2], *segment_slices],
            origin=tuple((start + axis.start) % size for axis, start, size in axes),
        )

    def load(self) -> np.ndarray:
        output = np.empty(self.shape, self.dtype)
        with self.file.detect_changes(self.fingerprint), _open_tiff(self.file) as tiff:
            page = tiff.pages.first
            for *plane, row, column in np.ndindex(self.segments.shape[:-1]):
                offset, byte_count, index = self.segments[*plane, row, column].tolist()
                top_row = row * self.segment_shape[0] - self.origin[0]
                left_column = column * self.segment_shape[1] - self.origin[1]
                target = output[
                    *plane,
                    max(top_row, 0) : top_row + self.segment_shape[0],
                    max(left_column, 0) : left_column + self.segment_shape[1],
                ]
                if not byte_count:  # A sparse file omits the segments of the fill value.
                    target[...] = page.nodata
                    continue
                tiff.filehandle.seek(offset)
                segment_bytes = tiff.filehandle.read(byte_count)
                pixels = page.decode(segment_bytes, index)[0][
                    0, max(-top_row, 0) :, max(-left_column, 0) :, 0
                ]
                target[...] = pixels[: target.shape[0], : target.shape[1]]
        return output


def open_tiff_stack(file: Location) -> TiffStack | np.memmap:
    """Open the image or stack in `file`, as a memory map if it is contiguous. Raises InputError."""
    fingerprint = file.get_fingerprint()
    with _open_tiff(file) as tiff:
        all_series, page = tiff.series, tiff.pages.first
        series = all_series[0]
        if _is_truncated(tiff):
            raise InputError(f"{file.name} is truncated. Write it again.")
        if page.shaped[-1] > 1:
            raise InputError(
                f"{file.name} has {page.shaped[-1]} samples in each pixel, as a color image has. "
                "Save one integer label for each pixel."
            )
        if len(all_series) == 1 and series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(tiff.byteorder)
            return np.memmap(file.path, dtype, "r", series.dataoffset, series.shape)
        # A writer that appends one page at a time makes each a series.
        shape = (len(all_series),) * (len(all_series) > 1) + tuple(series.shape)
        pages = [frame for other_series in all_series for frame in other_series]
        plane_count, (length, width) = prod(page.shaped[:2]), page.shaped[2:4]
        if (
            any(other_series.shape != series.shape for other_series in all_series)
            or any(frame is None or frame.parent is not tiff for frame in pages)
            or any(frame.keyframe.hash != page.hash for frame in pages)
            or len(pages) * plane_count * length * width != prod(shape)
            or page.tiledepth > 1
        ):
            raise InputError(
                f"{file.name} is not one complete stack of 2-D pages with the same shape, type "
                "and compression. Save it as one stack, or as Zarr."
            )
        if shape[-2:] != (length, width):
            shape = (len(pages) * plane_count, length, width)
        segment_height, segment_width = (
            (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        )
        segments = np.array(
            [
                (frame.dataoffsets, frame.databytecounts, range(len(frame.dataoffsets)))
                for frame in pages
            ],
            np.int64,
        ).transpose(0, 2, 1)
        if (segments[..., 0] + segments[..., 1]).max() > fingerprint[0]:
            raise InputError(f"{file.name} is truncated. Write it again.")
        segments = segments.reshape(
            *shape[:-2], -(-length // segment_height), -(-width // segment_width), 3
        )
        return TiffStack(
            file, fingerprint, series.dtype, shape, (segment_height, segment_width), segments
        )


def _is_truncated(tiff: Any) -> bool:
    """Return whether pages are missing, which tifffile only logs before it returns the others."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link_bytes = tiff.tiff.offsetsize
    if tiff.filehandle.read(link_bytes) != bytes(link_bytes):  # The last page links to offset 0.
        return True
    # A contiguous stack may have one page, and a description that gives its size.
    image_count = (tiff.imagej_metadata or {}).get("images", 1)
    declared_sizes = [prod(metadata["shape"]) for metadata in tiff.shaped_metadata or ()]
    declared_size = max(image_count * prod(tiff.pages.first.shaped[2:4]), *declared_sizes[:1], 0)
    return sum(series.size for series in tiff.series) < declared_size


@contextmanager
def _open_tiff(file: Location) -> Iterator[Any]:
    tifffile = import_extra("tifffile", "tiff", "Reading a TIFF file")
    try:
        with tifffile.TiffFile(file.path) as tiff:
            yield tiff
    except InputError, MemoryError:
        raise
    except Exception as error:  # Each codec has exceptions of its own.
        raise InputError(f"Cannot read {file.name} as TIFF: {str(error).rstrip('.')}.") from None

"""Splits an N-dimensional shape into regions that are aligned with a chunk grid."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

type Region = tuple[slice, ...]


def split_into_regions(
    shape: Sequence[int], chunk_shape: Sequence[int], max_item_count: int
) -> Iterator[Region]:
    """Yield regions of complete chunks in C order, of `max_item_count` items or one chunk."""
    steps = [min(step, size) for step, size in zip(chunk_shape, shape, strict=True)]
    if not all(shape):
        return iter(())
    for axis in reversed(range(len(shape))):
        steps[axis] = min(shape[axis], steps[axis] * max(1, max_item_count // prod(steps)))
        if steps[axis] < shape[axis]:
            break
    slices_by_axis = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for step, size in zip(steps, shape, strict=True)
    )
    return product(*slices_by_axis)


def get_region_shape(region: Region) -> tuple[int, ...]:
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in region)


def get_full_region(shape: Sequence[int]) -> Region:
    return tuple(slice(0, size) for size in shape)


def offset_region(outer_region: Region, inner_region: Region) -> Region:
    """Return `inner_region`, which is relative to `outer_region`, in array coordinates."""
    return tuple(
        slice(outer_slice.start + axis_slice.start, outer_slice.start + axis_slice.stop)
        for outer_slice, axis_slice in zip(outer_region, inner_region, strict=True)
    )

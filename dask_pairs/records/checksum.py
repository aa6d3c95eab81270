"""A checksum of words that is additive over adjacent ranges, and about as fast as a copy."""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import Int64Array, Int64Matrix, MutableInt64Matrix, inline_kernel, kernel
from dask_pairs.records.hashing import mix_hash
from dask_pairs.records.word_format import Words

# Spreads a word's offset over all bits, so that moved words change the checksum.
_OFFSET_MULTIPLIER = 0x2545F4914F6CDD1D


def build_checksum_index(words: Words, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a row `(offsets[i], i + the checksum of words[:offsets[i]])` for each offset.

    Adding `i` makes an index of zeros invalid. `offsets` must rise from 0 within `words`.
    """
    index = np.empty((len(offsets), 2), np.int64)
    _fill_index(words, offsets, index)
    return index


@kernel
def count_corrupt_segments(words: Int64Array, index: Int64Matrix) -> int:
    """Check the segments between consecutive rows of a checksum index. `words` holds just those."""
    corrupt_count, first_offset = 0, index[0, 0]
    for row in range(1, len(index)):
        # Slicing clamps corrupt offsets to the bounds of `words`.
        segment = words[index[row - 1, 0] - first_offset : index[row, 0] - first_offset]
        checksum = np.uint64(index[row - 1, 1]) + np.uint64(_sum_hashes(segment, index[row - 1, 0]))
        is_complete = len(segment) == index[row, 0] - index[row - 1, 0]
        corrupt_count += not is_complete or checksum + np.uint64(1) != np.uint64(index[row, 1])
    return corrupt_count


@kernel
def _fill_index(words: Int64Array, offsets: Int64Array, index: MutableInt64Matrix) -> None:
    checksum, start = np.uint64(0), 0
    for boundary in range(len(offsets)):
        end = offsets[boundary]
        checksum += np.uint64(_sum_hashes(words[start:end], start))
        index[boundary, 0], index[boundary, 1] = end, checksum + np.uint64(boundary)
        start = end


@inline_kernel
def _sum_hashes(words: Int64Array, first_offset: int) -> int:
    # Unsigned, since the sums wrap around.
    checksum, salt = np.uint64(0), np.uint64(first_offset) * np.uint64(_OFFSET_MULTIPLIER)
    for word in words:
        salt += np.uint64(_OFFSET_MULTIPLIER)
        checksum += np.uint64(mix_hash(int(np.int64(salt)), word))
    return int(np.int64(checksum))

"""The version of a label array, which differs once the array has been modified."""

from collections.abc import Hashable
from functools import cache

import numpy as np

from dask_pairs.jit import Int64Array, MutableInt64Array, as_unsigned, kernel
from dask_pairs.records.word_format import LOW_32_BITS_MASK, Words

_BLOCK_WORDS = 1 << 11


def compute_array_version(labels: object) -> Hashable | None:
    """Return a checksum or a copy of `labels`, or None if there is no fast way to compute one."""
    if type(labels) is list:
        return tuple(labels) if set(map(type, labels)) <= {int, str, type(None)} else None
    is_pandas = type(labels).__module__.partition(".")[0] == "pandas"
    if is_pandas and isinstance(getattr(labels, "dtype", None), np.dtype):
        labels = np.asarray(labels)
    if type(labels) is not np.ndarray or labels.dtype.kind not in "iufbSU":
        return None
    if not labels.flags.c_contiguous:
        return None
    label_bytes = labels.reshape(-1).view(np.uint8)
    checksums = np.empty(len(label_bytes) // (8 * _BLOCK_WORDS), np.int64)
    end = 8 * _BLOCK_WORDS * len(checksums)
    _hash_blocks(label_bytes[:end].view(np.int64), _create_keys(), checksums)
    return labels.dtype.str, labels.shape, checksums.tobytes(), label_bytes[end:].tobytes()


@cache
def _create_keys() -> Words:
    return (
        np.random.default_rng(0).integers(2**64, size=_BLOCK_WORDS, dtype=np.uint64).view(np.int64)
    )


@kernel
def _hash_blocks(words: Int64Array, keys: Int64Array, checksums: MutableInt64Array) -> None:
    """Compute the NH universal hash of each block. hashlib is slower than counting the labels."""
    for block_index in range(len(checksums)):
        checksum, start = 0, block_index * _BLOCK_WORDS
        for index in range(_BLOCK_WORDS):
            word = words[as_unsigned(start + index)] ^ keys[as_unsigned(index)]
            checksum += (word & LOW_32_BITS_MASK) * (word >> 32 & LOW_32_BITS_MASK)
        checksums[block_index] = checksum

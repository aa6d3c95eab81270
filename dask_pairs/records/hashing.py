"""The hash function for tables and partitions. Labels are always compared exactly as well."""

import numpy as np

from dask_pairs.jit import as_signed, inline_kernel
from dask_pairs.jit.intrinsics import compute_folded_product

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def derive_seed(level: int) -> int:
    """Return an independent seed for `level`, so that repartitioning splits a shard's keys."""
    return (level + 1) * _GOLDEN_RATIO % 2**63


TABLE_SEED, BUCKET_SEED = map(derive_seed, (-3, -2))


@inline_kernel
def mix_hash(hash_value: int, word: int) -> int:
    """Return `hash_value` combined with `word`."""
    return compute_folded_product(hash_value ^ word, _GOLDEN_RATIO)


@inline_kernel
def mix_word_pair(hash_value: int, first_word: int, second_word: int) -> int:
    """Return `hash_value` combined with two words, in one multiplication."""
    return compute_folded_product(hash_value ^ first_word, _GOLDEN_RATIO ^ second_word)


@inline_kernel
def map_hash_to_bucket(hash_value: int, bucket_count: int) -> int:
    """Map `hash_value` uniformly to `range(bucket_count)`, for up to 2**32 buckets."""
    high_bits = (np.uint64(hash_value) * np.uint64(_ODD_MULTIPLIER)) >> np.uint64(32)
    return as_signed((high_bits * np.uint64(bucket_count)) >> np.uint64(32))

"""The kernel of an index checksum. Only Dask series need it, so it is imported on first use."""

from dask_pairs.jit import Int64Array, as_signed, as_unsigned, kernel

_MULTIPLIER = 0x5851F42D4C957F2D


@kernel
def sum_hashes(ids: Int64Array) -> tuple[int, int]:
    """Return the sum of the hashes of `ids`, and their sum weighted by position, modulo 2**64."""
    unordered_sum = ordered_sum = as_unsigned(0)
    for position in range(len(ids)):
        bits = as_unsigned(ids[position]) + as_unsigned(_MULTIPLIER)
        for _ in range(3):
            bits *= as_unsigned(_MULTIPLIER)
            bits ^= bits >> as_unsigned(32)
        unordered_sum += bits
        ordered_sum += bits * as_unsigned(position)
    return as_signed(unordered_sum), as_signed(ordered_sum)

"""Counter-based random numbers, which depend only on the seed, a stream name and the item index.

Each row range can therefore be generated independently. That bounds memory, makes the labels
independent of the file size, and gives both datasets of a join the same items.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np

_MULTIPLIERS = (0xD6E8FEB86659FD93, 0xA3B195354A39B70D, 0xE7037ED1A0B428DB)


def permute_bits(values: np.ndarray, bit_count: int = 64) -> np.ndarray:
    """Apply a pseudorandom bijection of the `bit_count`-bit integers to `values`. 0 maps to 0."""
    permuted_values = values.astype(np.uint64)
    for multiplier in _MULTIPLIERS:
        permuted_values *= np.uint64(multiplier)
        if bit_count < 64:
            permuted_values &= np.uint64((1 << bit_count) - 1)
        permuted_values ^= permuted_values >> np.uint64((bit_count + 1) // 2)
    return permuted_values


@dataclass(frozen=True)
class ItemBatch:
    """A batch of a dataset's items. Draws from different `stream` names are independent."""

    indices: np.ndarray
    """The item indices, as int64 in [0, `total_row_count`)."""
    total_row_count: int
    cluster_count: int
    seed: int

    def derive_key(self, stream: str) -> np.uint64:
        """Return the 64-bit key of `stream` for this seed."""
        digest = blake2b(f"{self.seed} {stream}".encode(), digest_size=8).digest()
        return np.uint64(int.from_bytes(digest, "little"))

    def draw_unique_ids(self, stream: str) -> np.ndarray:
        """Return one uint64 per item, distinct across the dataset."""
        return permute_bits(self.indices.view(np.uint64) + self.derive_key(stream))

    def draw_uniform(self, stream: str) -> np.ndarray:
        """Return one float in [0, 1) per item."""
        return (self.draw_unique_ids(stream) >> np.uint64(11)).view(np.int64) * 2.0**-53

    def draw_integers(self, stream: str, upper_bound: int) -> np.ndarray:
        """Return one integer in [0, `upper_bound`) per item."""
        return (self.draw_uniform(stream) * upper_bound).astype(np.int64)

    def permute_indices(self, stream: str) -> ItemBatch:
        """Return the items at these indices in a random permutation of the dataset."""
        bit_count, key = self.total_row_count.bit_length(), self.derive_key(stream)
        indices = permute_bits(self.indices.view(np.uint64) + key, bit_count)
        # Cycle walking: reapplying the permutation until an index is in range is a bijection.
        retry_rows = np.flatnonzero(indices >= self.total_row_count)
        while retry_rows.size:
            indices[retry_rows] = permute_bits(indices[retry_rows] + key, bit_count)
            retry_rows = retry_rows[indices[retry_rows] >= self.total_row_count]
        return replace(self, indices=indices.view(np.int64))

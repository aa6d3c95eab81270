"""The Horvitz-Thompson weights of truth clusters that were found by drawing items.

If each item is drawn with probability f, the draw rate, a cluster of r items is in the sample with
probability 1 - (1 - f)^r. Its weight is f divided by that, which tends to 1/r as f tends to 0.
"""

from collections.abc import Mapping

import numpy as np

from dask_pairs.jit import inline_kernel

# Below this product of draw rate and cluster size, the weight is within 0.5% of 1/r.
_NEGLIGIBLE_DRAW_COUNT = 0.01
_BISECTION_STEP_COUNT = 40


def estimate_draw_rate(sampled_sizes: Mapping[int, int], item_count: int) -> float:
    """Return the rate at which the sample's estimate of the item count equals `item_count`.

    `sampled_sizes` has the number of sampled clusters of each size. Returns 0 if the rate changes
    no weight significantly, which saves the second pass over the table.
    """
    sizes, cluster_counts = np.array(sorted(sampled_sizes.items()), float).reshape(-1, 2).T
    low, high = _NEGLIGIBLE_DRAW_COUNT / sizes.max(initial=1), 1.0

    def estimate_item_count(draw_rate: float) -> float:
        return np.sum(sizes * cluster_counts / -np.expm1(sizes * np.log1p(-draw_rate)))

    if estimate_item_count(low) <= item_count:
        return 0.0
    for _ in range(_BISECTION_STEP_COUNT):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if estimate_item_count(middle) > item_count else (low, middle)
    return float(high)


@inline_kernel
def compute_inverse_weight(cluster_size: int, draw_rate: float) -> float:
    """Return the sum of (1 - draw_rate)^k for k below `cluster_size`, by repeated squaring."""
    total, block_sum, block_factor = 0.0, 1.0, 1.0 - draw_rate
    while cluster_size:
        if cluster_size & 1:
            total = block_sum + block_factor * total
        block_sum, block_factor = block_sum * (1.0 + block_factor), block_factor * block_factor
        cluster_size >>= 1
    return total

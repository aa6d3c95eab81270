"""Exact pair counts for items 0 to n - 1 labelled `i // 5` and `i // 7`."""

import math
from collections import Counter

from benchmarks.job_spec import Answer, JobSpec, ToolContext, compute_answer

TRUTH_CLUSTER_SIZE = 5
PRED_CLUSTER_SIZE = 7


def _count_ordered_pairs(item_count: int, *divisors: int) -> int:
    """Count the ordered pairs of items that have equal quotients for all `divisors`."""

    def count_in_prefix(length: int) -> int:
        sizes = Counter(tuple(index // d for d in divisors) for index in range(length))
        return sum(size * (size - 1) for size in sizes.values())

    # No group spans a multiple of the period, so every complete period has the same pair count.
    period = math.lcm(*divisors)
    period_count, remainder = divmod(item_count, period)
    return period_count * count_in_prefix(period) + count_in_prefix(remainder)


def compute_expected_answer(item_count: int) -> Answer:
    return compute_answer(
        item_count,
        _count_ordered_pairs(item_count, TRUTH_CLUSTER_SIZE, PRED_CLUSTER_SIZE),
        _count_ordered_pairs(item_count, TRUTH_CLUSTER_SIZE),
        _count_ordered_pairs(item_count, PRED_CLUSTER_SIZE),
    )


def prepare_formula(job: JobSpec) -> ToolContext:
    yield lambda: compute_expected_answer(job.row_count)

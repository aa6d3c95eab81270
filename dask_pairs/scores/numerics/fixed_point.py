"""Quotients that are rounded once, so that identical clusterings score exactly 1."""

from math import isqrt

# Fixed-point precision. It exceeds the bits that cancellation among pair counts can remove.
FRACTION_BITS = 256


def compute_fixed_sqrt(value: int) -> int:
    """Return floor(sqrt(value) * 2**FRACTION_BITS)."""
    return isqrt(value << 2 * FRACTION_BITS)


def divide_by_sqrt(numerator: int, radicand: int) -> float:
    """Return numerator / sqrt(radicand). Raises ZeroDivisionError if `radicand` is 0."""
    return (numerator << FRACTION_BITS) / compute_fixed_sqrt(radicand)


def compute_f_measure(match_count: int, truth_count: int, pred_count: int, beta: float) -> float:
    """Return the F-beta of precision match_count/pred_count and recall match_count/truth_count."""
    recall_weight, precision_weight = (term**2 for term in beta.as_integer_ratio())
    return (
        (recall_weight + precision_weight)
        * match_count
        / (recall_weight * truth_count + precision_weight * pred_count)
    )

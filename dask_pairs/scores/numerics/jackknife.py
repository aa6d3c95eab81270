"""The delete-a-group jackknife, with the quantiles of Student's t distribution."""

from collections.abc import Sequence
from functools import cache
from math import cos, fsum, pi, sin, sqrt, tan


def compute_margin(replicates: Sequence[float], confidence: float) -> float:
    """Return the half-width of the interval, from two or more leave-one-out `replicates`."""
    count = len(replicates)
    deviations = [value - replicates[0] for value in replicates]
    mean = fsum(deviations) / count
    variance = (count - 1) / count * fsum((value - mean) ** 2 for value in deviations)
    return compute_t_quantile(confidence, count - 1) * sqrt(variance)


@cache
def compute_t_quantile(confidence: float, degrees_of_freedom: int) -> float:
    """Return the t at which P(|T| <= t) is `confidence`, by bisection."""
    low, high = 0.0, pi / 2
    while low < (angle := (low + high) / 2) < high:
        if _compute_central_probability(angle, degrees_of_freedom) < confidence:
            low = angle
        else:
            high = angle
    return sqrt(degrees_of_freedom) * tan(angle)


def _compute_central_probability(angle: float, degrees_of_freedom: int) -> float:
    """Return P(|T| <= sqrt(degrees_of_freedom) * tan(angle)), a finite series in cos(angle)."""
    parity, cosine = degrees_of_freedom % 2, cos(angle)
    series_sum, term = 0.0, cosine**parity
    for power in range(parity, degrees_of_freedom - 1, 2):
        series_sum += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / pi * (angle + sin(angle) * series_sum) if parity else sin(angle) * series_sum

"""The ratio estimators of a truth sample, in exact arithmetic but for the draw rate."""

from collections import Counter
from fractions import Fraction

from scipy.optimize import brentq


def solve_draw_rate(truth):
    """Return the rate at which the Horvitz-Thompson estimate of the item count is `len(truth)`."""
    sizes = Counter(label for label in truth if label is not None).values()
    return brentq(
        lambda rate: sum(size / (1 - (1 - rate) ** size) for size in sizes) - len(truth),
        1e-9,
        1,
        xtol=1e-16,
    )


def estimate_exactly(truth, pred, design, draw_rate=None):
    """Return the four direct estimates. A truth label of None marks an unsampled item."""
    if design == "items":
        miss_rate = 1 - Fraction(draw_rate or solve_draw_rate(truth))
    truth_sizes, pred_sizes = Counter(truth), Counter(pred)
    sums = Counter()
    for (truth_label, pred_label), size in Counter(zip(truth, pred, strict=True)).items():
        if truth_label is not None:
            truth_size, pred_size = truth_sizes[truth_label], pred_sizes[pred_label]
            weight = Fraction(size)
            if design == "items":
                weight = Fraction(float(size / (1 - miss_rate**truth_size)))
            sums["shared"] += weight * (size - 1)
            sums["pred"] += weight * (pred_size - 1)
            sums["truth"] += weight * (truth_size - 1)
            sums["precision"] += weight * size / pred_size
            sums["recall"] += weight * size / truth_size
            sums["items"] += weight
    return {
        "pair_precision": sums["shared"] / sums["pred"],
        "pair_recall": sums["shared"] / sums["truth"],
        "bcubed_precision": sums["precision"] / sums["items"],
        "bcubed_recall": sums["recall"] / sums["items"],
    }

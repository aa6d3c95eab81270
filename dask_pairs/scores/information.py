"""Entropy-based scores. On trivial clusterings they equal scikit-learn's values."""

from functools import partial
from math import e, inf, log, sqrt

from dask_pairs.scores.base import AverageMethod, ScoreContext, define_score
from dask_pairs.scores.numerics.entropy import get_entropies
from dask_pairs.scores.numerics.expected_mutual_info import compute_expected_mutual_info

define_information_score = partial(define_score, family="information")
define_distance_score = partial(define_information_score, high=inf, higher_is_better=False)


def _compute_average_excess(min_entropy: float, difference: float, method: AverageMethod) -> float:
    """Return average(min_entropy, min_entropy + difference) - min_entropy for `method`."""
    if method == "geometric":
        return difference / (1 + sqrt(1 + difference / min_entropy))
    return difference * {"min": 0.0, "arithmetic": 0.5, "max": 1.0}[method]


def _compute_information_ratio(information: float, conditional_entropy: float) -> float:
    """Return information / (information + conditional_entropy), or 1 if the latter is 0."""
    return information / (information + conditional_entropy) if conditional_entropy else 1.0


@define_information_score(
    title="Mutual information",
    aliases=("MIS", "mi"),
    formula="MI = H(truth) - H(truth | pred)",
    meaning="How much an item's predicted cluster tells about its true one.",
    prefer="You need the amount of information itself. It grows with the number of clusters.",
    high=inf,
    symmetric=True,
)
def mutual_info(context: ScoreContext, log_base: float = e) -> float:
    return get_entropies(context).mutual_info / log(log_base)


@define_information_score(
    title="Normalized mutual information",
    aliases=("NMIS", "nmi"),
    formula="MI / average(H(truth), H(pred))",
    meaning="The fraction of the two sides' information that they have in common.",
    prefer="Clusters are large. With many small ones it is high even by chance.",
    symmetric=True,
)
def normalized_mutual_info(
    context: ScoreContext, average_method: AverageMethod = "arithmetic"
) -> float:
    entropies = get_entropies(context)
    min_entropy, max_entropy = sorted((entropies.truth, entropies.pred))
    if not min_entropy:
        return 0.0 if max_entropy else 1.0
    min_conditional, max_conditional = sorted((entropies.split, entropies.merge))
    excess = _compute_average_excess(min_entropy, max_conditional - min_conditional, average_method)
    return _compute_information_ratio(entropies.mutual_info, min_conditional + excess)


@define_information_score(
    title="Adjusted mutual information",
    aliases=("ami",),
    formula="(MI - E[MI]) / (average(H(truth), H(pred)) - E[MI])",
    meaning="Shared information, scaled so that chance gives 0 and a perfect match gives 1.",
    prefer="Sizes are unbalanced and small clusters matter, or the number of clusters varies.",
    low=-inf,
    symmetric=True,
    default=False,
    supports_weights=False,
)
def adjusted_mutual_info(
    context: ScoreContext, average_method: AverageMethod = "arithmetic"
) -> float:
    entropies, summary, n = get_entropies(context), context.summary, context.summary.n
    if not (entropies.truth and entropies.pred):
        return 0.0 if entropies.truth or entropies.pred else 1.0
    truth = entropies.merge, entropies.truth, summary.truth
    pred = entropies.split, entropies.pred, summary.pred
    low_entropy, high_entropy = sorted((truth, pred), key=lambda side: side[:2])
    (conditional, entropy, low_side), (max_conditional, _, high_side) = low_entropy, high_entropy
    average_excess = _compute_average_excess(entropy, max_conditional - conditional, average_method)
    if not (conditional or average_excess):
        return 1.0
    # A singleton's term has a closed form. Separating it avoids cancellation for unique labels.
    non_singleton_sizes = {size: count for size, count in high_side.sizes.items() if size > 1}
    expected_info = compute_expected_mutual_info(low_side.sizes, non_singleton_sizes, n)
    expected_conditional = entropy * ((n - high_side.singleton_count) / n) - expected_info
    # Two equivalent forms of MI - E[MI]. The one with smaller terms has less cancellation.
    numerator = expected_conditional - conditional
    if entropies.mutual_info < conditional:
        singleton_info = entropy * (high_side.singleton_count / n)
        numerator = entropies.mutual_info - (expected_info + singleton_info)
    return numerator / (expected_conditional + average_excess)


@define_information_score(
    title="Homogeneity",
    aliases=("HS",),
    formula="MI / H(truth)",
    meaning="How nearly each predicted cluster holds items of one true cluster only.",
    prefer="Merges matter, and splits do not.",
)
def homogeneity(context: ScoreContext) -> float:
    entropies = get_entropies(context)
    return _compute_information_ratio(entropies.mutual_info, entropies.merge)


@define_information_score(
    title="Completeness",
    aliases=("CS",),
    formula="MI / H(pred)",
    meaning="How nearly each true cluster lies within one predicted cluster.",
    prefer="Splits matter, and merges do not.",
)
def completeness(context: ScoreContext) -> float:
    entropies = get_entropies(context)
    return _compute_information_ratio(entropies.mutual_info, entropies.split)


@define_information_score(
    title="V-measure",
    aliases=("VMS",),
    formula="(1 + beta)*homogeneity*completeness / (beta*homogeneity + completeness)",
    meaning="The harmonic mean of homogeneity and completeness.",
    prefer="You want NMI with a choice of balance. A beta above 1 favours completeness.",
    symmetric=True,
)
def v_measure(context: ScoreContext, beta: float = 1.0) -> float:
    entropies = get_entropies(context)
    if entropies.split and not entropies.mutual_info:
        return 0.0
    conditional_entropy = entropies.merge / (1 + beta) + entropies.split * (beta / (1 + beta))
    return _compute_information_ratio(entropies.mutual_info, conditional_entropy)


@define_distance_score(
    title="Variation of information",
    aliases=("vi", "voi"),
    formula="H(pred | truth) + H(truth | pred)",
    meaning="The information lost and gained in going from one side to the other.",
    prefer="You want a true distance that divides into splits and merges, as in segmentation.",
    symmetric=True,
)
def variation_of_information(context: ScoreContext, log_base: float = e) -> float:
    entropies = get_entropies(context)
    return (entropies.split + entropies.merge) / log(log_base)


@define_distance_score(
    title="VI, split part",
    formula="H(pred | truth)",
    meaning="The part of the variation of information that comes from splitting true clusters.",
    prefer="You measure over-segmentation.",
)
def vi_split(context: ScoreContext, log_base: float = e) -> float:
    return get_entropies(context).split / log(log_base)


@define_distance_score(
    title="VI, merge part",
    formula="H(truth | pred)",
    meaning="The part of the variation of information that comes from merging true clusters.",
    prefer="You measure under-segmentation.",
)
def vi_merge(context: ScoreContext, log_base: float = e) -> float:
    return get_entropies(context).merge / log(log_base)

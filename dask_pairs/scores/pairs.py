"""Pair-counting scores. Counts are Python integers, and division is the last operation.

`p`, `q` and `t` are the P, Q and T of the formulas: see `get_pair_marginals`.
"""

from functools import partial
from math import inf

from dask_pairs.scores.base import ScoreContext, define_score
from dask_pairs.scores.numerics.fixed_point import (
    FRACTION_BITS,
    compute_f_measure,
    compute_fixed_sqrt,
    divide_by_sqrt,
)

define_pair_score = partial(define_score, family="pair")

NO_PAIRS = "there are fewer than two items"
BOTH_SINGLETONS = "both sides are all singletons"
EITHER_SINGLETONS = "either side is all singletons"


def get_pair_marginals(context: ScoreContext) -> tuple[int, int, int, int]:
    """Return the co-clustered pair counts yy, P (truth) and Q (prediction), and the total T."""
    yy, yn, ny, nn = context.pairs
    return yy, yy + yn, yy + ny, yy + yn + ny + nn


def count_agreements(context: ScoreContext) -> tuple[int, int]:
    """Return the numbers of pairs on which the two sides agree and disagree."""
    yy, yn, ny, nn = context.pairs
    return yy + nn, yn + ny


@define_pair_score(
    title="Hubert Gamma",
    aliases=("HGS", "PhS", "phi"),
    formula="(T*yy - P*Q) / sqrt(P*Q*(T-P)*(T-Q))",
    meaning="The correlation between the two sides' decisions on whether a pair is together.",
    prefer="You want a correlation that is 0 by chance and weighs both kinds of error.",
    undefined="either side is one cluster or all singletons",
    low=-1,
    symmetric=True,
)
def hubert_gamma(context: ScoreContext) -> float:
    yy, p, q, t = get_pair_marginals(context)
    return divide_by_sqrt(t * yy - p * q, p * q * (t - p) * (t - q))


@define_pair_score(
    title="Hubert Gamma, raw",
    formula="T*yy - P*Q",
    meaning="The numerator of Hubert Gamma, as an exact integer.",
    prefer="You need the exact sign, or will normalise it yourself.",
    low=-inf,
    high=inf,
    symmetric=True,
)
def hubert_gamma_raw(context: ScoreContext) -> float:
    yy, p, q, t = get_pair_marginals(context)
    value = t * yy - p * q
    return context.weighted_sums.convert_to_float(value, 4) if context.weighted_sums else value


@define_pair_score(
    title="Sokal-Sneath 1",
    aliases=("SS1S",),
    formula="yy / (yy + 2*(yn+ny))",
    meaning="The fraction of joined pairs that both sides join, with each error counted twice.",
    prefer="Errors are costly, and you want a stricter Jaccard.",
    undefined=BOTH_SINGLETONS,
    symmetric=True,
)
def sokal_sneath1(context: ScoreContext) -> float:
    yy, yn, ny, _ = context.pairs
    return yy / (yy + 2 * (yn + ny))


@define_pair_score(
    title="Sokal-Sneath 2",
    aliases=("SS2S",),
    formula="2*(yy+nn) / (2*(yy+nn) + yn + ny)",
    meaning="The fraction of pairs on which the sides agree, with each agreement counted twice.",
    prefer="There are few clusters, and you want a more lenient Rand.",
    undefined=NO_PAIRS,
    symmetric=True,
)
def sokal_sneath2(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    return 2 * agreement_count / (2 * agreement_count + disagreement_count)


@define_pair_score(
    title="Jaccard",
    aliases=("JS",),
    formula="yy / (yy + yn + ny)",
    meaning="Of the pairs that either side joins, the fraction that both join.",
    prefer="Clusters are small, so that nn would dominate Rand.",
    undefined=BOTH_SINGLETONS,
    symmetric=True,
)
def jaccard(context: ScoreContext) -> float:
    yy, yn, ny, _ = context.pairs
    return yy / (yy + yn + ny)


@define_pair_score(
    title="Dice",
    aliases=("CDS",),
    formula="2*yy / (P + Q)",
    meaning="The harmonic mean of pair precision and pair recall.",
    prefer="You want the pairwise F1, or 1 minus the adapted Rand error of segmentation.",
    undefined=BOTH_SINGLETONS,
    symmetric=True,
)
def dice(context: ScoreContext) -> float:
    yy, p, q, _ = get_pair_marginals(context)
    return 2 * yy / (p + q)


@define_pair_score(
    title="Rand",
    aliases=("RaS",),
    formula="(yy + nn) / T",
    meaning="The fraction of all pairs on which the two sides agree.",
    prefer="There are few clusters. With many it is close to 1 whatever the prediction.",
    symmetric=True,
)
def rand(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    return agreement_count / (agreement_count + disagreement_count) if disagreement_count else 1.0


@define_pair_score(
    title="Rogers-Tanimoto",
    aliases=("RTS",),
    formula="(yy + nn) / (yy + nn + 2*(yn+ny))",
    meaning="The fraction of pairs on which the sides agree, with each error counted twice.",
    prefer="There are few clusters, and you want a stricter Rand.",
    undefined=NO_PAIRS,
    symmetric=True,
)
def rogers_tanimoto(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    return agreement_count / (agreement_count + 2 * disagreement_count)


@define_pair_score(
    title="Adjusted Rand",
    aliases=("ARS", "ari"),
    formula="(yy - P*Q/T) / ((P+Q)/2 - P*Q/T)",
    meaning="Agreement on pairs, scaled so that chance gives 0 and a perfect match gives 1.",
    prefer="You want the usual single number. Large clusters count most.",
    low=-0.5,
    symmetric=True,
)
def adjusted_rand(context: ScoreContext) -> float:
    yy, p, q, t = get_pair_marginals(context)
    return 1.0 if yy == p == q else 2 * (t * yy - p * q) / (t * (p + q) - 2 * p * q)


@define_pair_score(
    title="Fowlkes-Mallows",
    aliases=("FMS",),
    formula="yy / sqrt(P*Q)",
    meaning="The geometric mean of pair precision and pair recall.",
    prefer="You want precision and recall in one number, less sensitive to imbalance than Dice.",
    undefined=EITHER_SINGLETONS,
    symmetric=True,
)
def fowlkes_mallows(context: ScoreContext) -> float:
    yy, p, q, _ = get_pair_marginals(context)
    return divide_by_sqrt(yy, p * q)


@define_pair_score(
    title="Adjusted Fowlkes-Mallows",
    formula="(yy - P*Q/T) / (sqrt(P*Q) - P*Q/T)",
    meaning="Fowlkes-Mallows, scaled so that chance gives 0.",
    prefer="You compare Fowlkes-Mallows across different numbers of clusters.",
    undefined="either side is all singletons, or both are one cluster",
    low=-1,
    symmetric=True,
)
def adjusted_fowlkes_mallows(context: ScoreContext) -> float:
    yy, p, q, t = get_pair_marginals(context)
    return ((t * yy - p * q) << FRACTION_BITS) / (
        t * compute_fixed_sqrt(p * q) - (p * q << FRACTION_BITS)
    )


@define_pair_score(
    title="Pair precision",
    aliases=("PrS",),
    formula="yy / Q",
    meaning="Of the pairs that the prediction joins, the fraction that belong together.",
    prefer="False merges are the costly error.",
    undefined="the prediction is all singletons",
)
def pair_precision(context: ScoreContext) -> float:
    yy, _, q, _ = get_pair_marginals(context)
    return yy / q


@define_pair_score(
    title="Pair recall",
    aliases=("ReS",),
    formula="yy / P",
    meaning="Of the pairs that belong together, the fraction that the prediction joins.",
    prefer="Missed links are the costly error.",
    undefined="the truth is all singletons",
)
def pair_recall(context: ScoreContext) -> float:
    yy, p, _, _ = get_pair_marginals(context)
    return yy / p


@define_pair_score(
    title="Pair F",
    aliases=("FS",),
    formula="(1 + beta^2)*yy / (beta^2*P + Q)",
    meaning="The F-measure of pair precision and pair recall.",
    prefer="You score record linkage. A beta above 1 favours recall.",
    undefined="both sides are all singletons (with beta 0, when the prediction is)",
    symmetric=True,
)
def pair_f(context: ScoreContext, beta: float = 1.0) -> float:
    yy, p, q, _ = get_pair_marginals(context)
    return compute_f_measure(yy, p, q, beta)


@define_pair_score(
    title="Kulczynski",
    aliases=("KS",),
    formula="(yy/P + yy/Q) / 2",
    meaning="The arithmetic mean of pair precision and pair recall.",
    prefer="A high precision or a high recall alone should raise the score.",
    undefined=EITHER_SINGLETONS,
    symmetric=True,
)
def kulczynski(context: ScoreContext) -> float:
    yy, p, q, _ = get_pair_marginals(context)
    return yy * (p + q) / (2 * p * q)


@define_pair_score(
    title="Russel-Rao",
    aliases=("RRS",),
    formula="yy / T",
    meaning="The fraction of all pairs that both sides join.",
    prefer="You compare with published values. A perfect match seldom reaches 1.",
    undefined=NO_PAIRS,
    symmetric=True,
)
def russel_rao(context: ScoreContext) -> float:
    yy, _, _, t = get_pair_marginals(context)
    return yy / t


@define_pair_score(
    title="McNemar",
    formula="(yn - ny) / sqrt(yn + ny)",
    meaning="Above 0 when the prediction mostly splits, below 0 when it mostly merges.",
    prefer="You want the direction of the errors, not their amount.",
    undefined="the two sides are the same clustering",
    low=-inf,
    high=inf,
    higher_is_better=None,
    supports_weights=False,
)
def mcnemar(context: ScoreContext) -> float:
    _, yn, ny, _ = context.pairs
    return divide_by_sqrt(yn - ny, yn + ny)

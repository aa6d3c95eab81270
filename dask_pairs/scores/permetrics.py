"""Scores that exist only for compatibility with permetrics."""

from functools import partial
from math import inf, log

from dask_pairs.scores.base import ScoreContext, define_score
from dask_pairs.scores.numerics.entropy import get_entropies
from dask_pairs.scores.numerics.fixed_point import divide_by_sqrt
from dask_pairs.scores.pairs import count_agreements, get_pair_marginals

define_permetrics_score = partial(define_score, family="permetrics", default=False)


@define_permetrics_score(
    title="McNemar (permetrics)",
    aliases=("MNS",),
    formula="(nn - ny) / sqrt(nn + ny)",
    meaning="Among the pairs that the truth keeps apart, the scaled excess of nn over ny.",
    prefer="You need permetrics' MNS. The usual statistic is mcnemar.",
    undefined="the truth is one cluster",
    low=-inf,
    high=inf,
    supports_weights=False,
)
def permetrics_mcnemar(context: ScoreContext) -> float:
    _, _, ny, nn = context.summary.pairs
    return divide_by_sqrt(nn - ny, nn + ny)


@define_permetrics_score(
    title="Entropy (permetrics)",
    aliases=("EnS",),
    formula="H(truth | pred) / ln(2)",
    meaning="How mixed the average item's predicted cluster is, in bits.",
    prefer="You need permetrics' EnS. It is vi_merge in bits.",
    high=inf,
    higher_is_better=False,
)
def permetrics_entropy(context: ScoreContext) -> float:
    return get_entropies(context).merge / log(2)


@define_permetrics_score(
    title="Gamma (permetrics)",
    aliases=("GAS",),
    formula="2*rand - 1",
    meaning="The fraction of agreeing pairs minus the fraction of disagreeing pairs.",
    prefer="You need permetrics' GAS. It is not Hubert Gamma.",
    low=-1,
    symmetric=True,
)
def permetrics_gamma(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    return (
        (agreement_count - disagreement_count) / (agreement_count + disagreement_count)
        if disagreement_count
        else 1.0
    )


@define_permetrics_score(
    title="G-plus (permetrics)",
    aliases=("GPS",),
    formula="1 - rand",
    meaning="The fraction of all pairs on which the two sides differ.",
    prefer="You need permetrics' GPS, or a Rand so close to 1 that it rounds to 1.",
    higher_is_better=False,
    symmetric=True,
)
def permetrics_gplus(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    return (
        disagreement_count / (agreement_count + disagreement_count) if disagreement_count else 0.0
    )


@define_permetrics_score(
    title="Tau (permetrics)",
    aliases=("TauS",),
    formula="(yy + nn - yn - ny) / sqrt(T*(T - yy))",
    meaning="Agreeing less differing pairs, on a scale that can exceed 1.",
    prefer="You need permetrics' TauS.",
    undefined="both sides are one cluster",
    low=-1,
    high=inf,
    symmetric=True,
)
def permetrics_tau(context: ScoreContext) -> float:
    agreement_count, disagreement_count = count_agreements(context)
    yy, _, _, t = get_pair_marginals(context)
    return divide_by_sqrt(agreement_count - disagreement_count, t * (t - yy))

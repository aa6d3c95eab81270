"""Scores that compare clusters as sets of items."""

from functools import partial
from math import inf

from dask_pairs.scores.base import ScoreContext, define_score
from dask_pairs.scores.numerics.fixed_point import compute_f_measure

define_set_score = partial(define_score, family="set")

_BCUBED_FRACTION_BITS = 80


def _compute_bcubed_sums(context: ScoreContext) -> tuple[int, int, int]:
    """Return the sums of per-item precision and recall, and the item count, in fixed point."""
    if sums := context.weighted_sums:
        return sums.pred.overlap, sums.truth.overlap, sums.total
    summary = context.summary
    precision, recall = (
        sum((squares << _BCUBED_FRACTION_BITS) // size for size, squares in side.squares.items())
        for side in (summary.pred, summary.truth)
    )
    return precision, recall, summary.n << _BCUBED_FRACTION_BITS


@define_set_score(
    title="Purity",
    aliases=("PuS",),
    formula="sum_j max_i n_ij / n",
    meaning="The fraction of items that are in the largest true class of their predicted cluster.",
    prefer="Each cluster will get one label by majority. Splitting is never penalised.",
)
def purity(context: ScoreContext) -> float:
    if sums := context.weighted_sums:
        return sums.pred.maxima / sums.total
    return context.summary.pred.maxima / context.summary.n


@define_set_score(
    title="Inverse purity",
    formula="sum_i max_j n_ij / n",
    meaning="The fraction of items that are in the largest cell of their true cluster.",
    prefer="You report purity, and need its counterpart. Merging is never penalised.",
)
def inverse_purity(context: ScoreContext) -> float:
    if sums := context.weighted_sums:
        return sums.truth.maxima / sums.total
    return context.summary.truth.maxima / context.summary.n


@define_set_score(
    title="B-cubed precision",
    formula="sum_ij (n_ij^2 / s_j) / n",
    meaning="For the average item, the fraction of its predicted cluster that belongs with it.",
    prefer="Wrong merges matter, and each item should count once, however large its cluster.",
)
def bcubed_precision(context: ScoreContext) -> float:
    precision, _, item_count = context.get_cached(_compute_bcubed_sums)
    return precision / item_count


@define_set_score(
    title="B-cubed recall",
    formula="sum_ij (n_ij^2 / r_i) / n",
    meaning="For the average item, the fraction of its true cluster that was kept with it.",
    prefer="Splits matter, and each item should count once, however large its cluster.",
)
def bcubed_recall(context: ScoreContext) -> float:
    _, recall, item_count = context.get_cached(_compute_bcubed_sums)
    return recall / item_count


@define_set_score(
    title="B-cubed F",
    formula="(1 + beta^2)*precision*recall / (beta^2*precision + recall)",
    meaning="The F-measure of B-cubed precision and B-cubed recall.",
    prefer="You score entity resolution or coreference, where cluster sizes vary widely.",
    symmetric=True,
)
def bcubed_f(context: ScoreContext, beta: float = 1.0) -> float:
    precision, recall, item_count = context.get_cached(_compute_bcubed_sums)
    return compute_f_measure(precision * recall, precision * item_count, recall * item_count, beta)


@define_set_score(
    title="Cluster precision",
    formula="exact / predicted clusters",
    meaning="The fraction of predicted clusters that are exactly a true cluster.",
    prefer="A predicted cluster is of use only if it is wholly right.",
)
def cluster_precision(context: ScoreContext) -> float:
    return context.summary.exact / context.summary.pred.cluster_count


@define_set_score(
    title="Cluster recall",
    formula="exact / true clusters",
    meaning="The fraction of true clusters that the prediction reproduces exactly.",
    prefer="You count the entities that were recovered exactly.",
)
def cluster_recall(context: ScoreContext) -> float:
    return context.summary.exact / context.summary.truth.cluster_count


@define_set_score(
    title="Cluster F",
    formula="(1 + beta^2)*exact / (beta^2*true clusters + predicted clusters)",
    meaning="The F-measure of cluster precision and cluster recall.",
    prefer="Clusters are small, and a partial match should score 0.",
    symmetric=True,
)
def cluster_f(context: ScoreContext, beta: float = 1.0) -> float:
    truth, pred = context.summary.truth, context.summary.pred
    return compute_f_measure(context.summary.exact, truth.cluster_count, pred.cluster_count, beta)


@define_set_score(
    title="Split-join distance",
    aliases=("van_dongen",),
    formula="2*n - sum_i max_j n_ij - sum_j max_i n_ij",
    meaning="The item moves that take each side to the overlaps of the two, added up.",
    prefer="You want a true distance, counted in items.",
    high=inf,
    higher_is_better=False,
    symmetric=True,
)
def split_join(context: ScoreContext) -> float:
    if sums := context.weighted_sums:
        return sums.convert_to_float(2 * sums.total - sums.truth.maxima - sums.pred.maxima)
    summary = context.summary
    return 2 * summary.n - summary.truth.maxima - summary.pred.maxima

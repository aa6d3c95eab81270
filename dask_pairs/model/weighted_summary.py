"""The sufficient statistics of weighted items, in fixed point."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from dask_pairs.model.summary import Summary


class WeightedPairs(NamedTuple):
    """The total weight of the pairs in each class of `Pairs`. A pair weighs w_i * w_j."""

    yy: float
    yn: float
    ny: float
    nn: float


class WeightedSide(NamedTuple):
    """Sums over the clusters of one side. Each term is rounded to the unit before it is added."""

    entropy: int
    """The total weight times the entropy."""
    overlap: int
    """The sum of each cluster's squared cell weights over its weight, for B-cubed."""
    maxima: int
    """The sum of each cluster's largest cell weight."""


class WeightedSums(NamedTuple):
    """Weights are in units of 2^-`fraction_bits`, and those of pairs in the square of that."""

    fraction_bits: int
    total: int
    pairs: tuple[int, int, int, int]
    cell_entropy: int
    truth: WeightedSide
    pred: WeightedSide

    def convert_to_float(self, value: int, degree: int = 1) -> float:
        """Return `value`, which is a product of `degree` weights, in the units of the input."""
        return float(value * Fraction(2) ** (-degree * self.fraction_bits))


@dataclass(frozen=True)
class ItemWeights:
    """The weights of the scored items.

    Attributes
    ----------
    column : str
        The name of the `weight` column.
    total : float
        The sum of the weights.
    pairs : WeightedPairs
        The total weight of the pairs in yy, yn, ny and nn.
    sums : WeightedSums or None
        The statistics that scores use. None if every weight is 1, as the counts then apply.
    """

    column: str
    total: float
    pairs: WeightedPairs
    sums: WeightedSums | None

    @classmethod
    def from_sums(cls, column: str, sums: WeightedSums) -> ItemWeights:
        pairs = WeightedPairs(*(sums.convert_to_float(value, 2) for value in sums.pairs))
        return cls(column, sums.convert_to_float(sums.total), pairs, sums)


@dataclass(frozen=True)
class WeightedSummary(Summary):
    """The summary of weighted items. The inherited fields still count items."""

    weights: ItemWeights = field(kw_only=True)

    @classmethod
    def from_summary(cls, summary: Summary, weights: ItemWeights) -> WeightedSummary:
        return cls(summary.cells, summary.truth, summary.pred, summary.exact, weights=weights)


def get_item_weights(summary: Summary) -> ItemWeights | None:
    return summary.weights if isinstance(summary, WeightedSummary) else None

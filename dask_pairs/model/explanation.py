"""The split and merged clusters that `explain` reports."""

from dataclasses import dataclass
from typing import NamedTuple

from dask_pairs.model.labels import Label

MAX_OVERLAP_COUNT = 5
# The number of splits and of merges that a report displays by default.
WORST_CLUSTER_COUNT = 10


class Overlap(NamedTuple):
    """A cluster label with an item count.

    Attributes
    ----------
    label : Label
        The label of the cluster.
    size : int
        The number of items in the intersection.
    """

    label: Label
    size: int


@dataclass(frozen=True)
class WrongCluster:
    """A truth cluster that is split, or a predicted cluster that merges several.

    Attributes
    ----------
    label : Label
        The label of the cluster.
    size : int
        The number of items in the cluster.
    parts : int
        The number of clusters of the other side that it overlaps.
    wrong_pairs : int
        The number of its pairs that the other side separates.
    largest_parts : tuple of Overlap
        The largest overlaps, by descending size, then by label. Singletons that a rule created
        have the label `SINGLETON`.
    """

    label: Label
    size: int
    parts: int
    wrong_pairs: int
    largest_parts: tuple[Overlap, ...] = ()

"""The data of a `Result`, which adds the score and output methods."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, Self, runtime_checkable

from dask_pairs.model.explanation import WORST_CLUSTER_COUNT, WrongCluster
from dask_pairs.model.heat_map import HeatMap, build_heat_map
from dask_pairs.model.intervals import IntervalData, add_fixed_point_sums, estimate_pairs
from dask_pairs.model.labels import Label
from dask_pairs.model.requirement_outcome import RequirementOutcome
from dask_pairs.model.summary import Histogram, Pairs, Side, Summary, Table
from dask_pairs.model.weighted_summary import ItemWeights, get_item_weights


@dataclass(frozen=True)
class Run:
    """Metadata of the job that produced a result: JSON values without credentials.

    Attributes
    ----------
    truth, pred : str
        The names of the two label columns or inputs.
    inputs : tuple of str
        The name of the truth dataset, then of the prediction dataset if it is separate.
    files, rows : int
        The numbers of files and rows read, over all datasets.
    route : {"tree", "sharded"}
        The execution strategy.
    spilled_bytes : int
        The number of bytes spilled to disk.
    scheduler : {"threads", "sync", "distributed"}
        The Dask scheduler.
    threads : int
        The thread count.
    seconds : float
        The elapsed time.
    resumed_tasks : int
        The number of tasks whose output a checkpoint supplied.
    options : mapping
        The keyword arguments of the call.
    versions : mapping
        For a loaded result, the versions of the libraries that produced it.
    name : str or None
        The `name` keyword of the call.
    started_at : str or None
        The start time in UTC, in ISO 8601 format. Older result files have none.
    """

    truth: str = "truth"
    pred: str = "pred"
    inputs: tuple[str, ...] = ()
    files: int = 0
    rows: int = 0
    route: Literal["tree", "sharded"] = "tree"
    spilled_bytes: int = 0
    scheduler: str = "sync"
    threads: int = 1
    seconds: float = 0.0
    resumed_tasks: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict, compare=False)
    name: str | None = None
    started_at: str | None = None


class ClusterStatistics(NamedTuple):
    """Cluster size statistics of one clustering.

    Attributes
    ----------
    number, singletons : int
        The numbers of clusters and of clusters of size 1.
    largest : int
        The maximum cluster size.
    sizes : mapping of int to int
        The number of clusters of each size, by ascending size.
    """

    number: int
    singletons: int
    largest: int
    sizes: Histogram

    @classmethod
    def from_side(cls, side: Side) -> Self:
        return cls(
            side.cluster_count,
            side.singleton_count,
            side.max_size,
            dict(sorted(side.sizes.items())),
        )


@dataclass(frozen=True, repr=False)
class ResultData:
    """The fields of a `Result`. The output writers depend only on this class."""

    summary: Summary
    run: Run = field(default=Run(), compare=False)
    rules: Mapping[str, int] = field(default_factory=dict)
    """The number of items that each active rule affected. Keys: truth_ignore, pred_ignore,
    truth_nulls, pred_nulls, truth_noise, pred_noise, truth_only, pred_only, unlisted,
    unsampled."""
    splits: tuple[WrongCluster, ...] = ()
    """The `explain` truth clusters with the most false negative pairs (yn)."""
    merges: tuple[WrongCluster, ...] = ()
    """The `explain` predicted clusters with the most false positive pairs (ny)."""
    slices: Mapping[Label, Self] = field(default_factory=dict)
    """A result for each value of `by`."""
    table: Table | None = field(default=None, compare=False)
    """The `Contingency`, when it fitted in memory."""
    saved_heat_map: HeatMap | None = field(default=None, compare=False)
    """The heat map from the result file, for a loaded result."""
    intervals: IntervalData | None = None
    """The sufficient statistics of `estimates`, if the job computed intervals."""
    requirements: tuple[RequirementOutcome, ...] = field(default=(), compare=False, kw_only=True)
    """The outcomes of `check_requirements`."""
    saved_worst_clusters: tuple[tuple[WrongCluster, ...], ...] = field(
        default=((), ()), compare=False, kw_only=True
    )
    """For a loaded result without `explain`, the splits and merges that its report displays."""

    def __post_init__(self) -> None:
        """A hook for `Result`, which inherits the generated constructor."""

    @property
    def sample(self) -> IntervalData | None:
        """`intervals` if the truth is a sample. `summary` alone then gives biased scores."""
        return self.intervals if self.intervals and self.intervals.design != "full" else None

    @property
    def omits_unmatched_items(self) -> bool:
        """Whether `unmatched="drop"` restricts the scores to the ids that both sides have."""
        return self.run.options.get("unmatched") == "drop" and "pred_only" in self.rules

    @property
    def n(self) -> int:
        """The number of items scored."""
        return self.summary.n

    @property
    def pairs(self) -> Pairs:
        """The exact pair counts (yy, yn, ny, nn), or their estimates from a truth sample."""
        if self.sample:
            return estimate_pairs(self.summary, add_fixed_point_sums(self.sample.groups.values()))
        return self.summary.pairs

    @property
    def weights(self) -> ItemWeights | None:
        """The total weights of the items and of the pairs, if `weight` was set."""
        return get_item_weights(self.summary)

    @property
    def cells(self) -> int:
        """The number of nonzero cells of the contingency table."""
        unsampled_count = self.sample.unsampled_cell_count if self.sample else 0
        return sum(self.summary.cells.values()) - unsampled_count

    @property
    def truth_clusters(self) -> ClusterStatistics:
        """The cluster size statistics of the truth."""
        sizes = Counter(self.summary.truth.sizes)
        if self.sample:
            sizes -= Counter([self.sample.unsampled_item_count])
        return ClusterStatistics.from_side(Side(sizes))

    @property
    def pred_clusters(self) -> ClusterStatistics:
        """The cluster size statistics of the prediction."""
        return ClusterStatistics.from_side(self.summary.pred)

    @cached_property
    def heat_map(self) -> HeatMap | None:
        """The cells of the largest clusters, or None if the table did not fit in memory."""
        return (
            self.saved_heat_map
            if self.table is None
            else build_heat_map(self.table.to_coded_table())
        )


@runtime_checkable
class _ExplainableTable(Protocol):
    def evaluate(self, *, explain: int) -> ResultData: ...


def add_worst_clusters[R: ResultData](result: R) -> R:
    """Return `result` with splits and merges. Without `explain`, its table or file has them."""
    if result.splits or result.merges or not result.pairs.yn + result.pairs.ny:
        return result
    splits, merges = result.saved_worst_clusters
    if isinstance(result.table, _ExplainableTable):
        explained_result = result.table.evaluate(explain=WORST_CLUSTER_COUNT)
        splits, merges = explained_result.splits, explained_result.merges
    return replace(result, splits=splits, merges=merges)

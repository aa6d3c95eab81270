"""Exact agreement scores for two clusterings whose labels do not fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from dask_pairs.errors import (
    ClusterError,
    DaskPairsError,
    InputError,
    LimitError,
    UndefinedScoreError,
)

if TYPE_CHECKING:
    from dask_pairs import metrics
    from dask_pairs.agreement_matrix import Pairwise
    from dask_pairs.api import compare, contingency, evaluate, pairwise, sweep
    from dask_pairs.clustering_metric import ClusteringMetric
    from dask_pairs.comparison import Comparison
    from dask_pairs.curve import Curve
    from dask_pairs.loading import load
    from dask_pairs.model.edges import Edges
    from dask_pairs.model.labels import SINGLETON
    from dask_pairs.result import Result
    from dask_pairs.table import Contingency

__version__ = "0.3.0"

__all__ = [
    "SINGLETON",
    "ClusterError",
    "ClusteringMetric",
    "Comparison",
    "Contingency",
    "Curve",
    "DaskPairsError",
    "Edges",
    "InputError",
    "LimitError",
    "Pairwise",
    "Result",
    "UndefinedScoreError",
    "compare",
    "contingency",
    "evaluate",
    "load",
    "metrics",
    "pairwise",
    "sweep",
]

# The module of each name that is imported on first use:
# numba, Arrow and Dask take most of a second to import.
_LAZY_IMPORTS = {
    "SINGLETON": "model.labels",
    "ClusteringMetric": "clustering_metric",
    "Comparison": "comparison",
    "Contingency": "table",
    "Curve": "curve",
    "Edges": "model.edges",
    "Pairwise": "agreement_matrix",
    "Result": "result",
    "compare": "api",
    "contingency": "api",
    "evaluate": "api",
    "load": "loading",
    "pairwise": "api",
    "sweep": "api",
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return import_module("dask_pairs.metrics")
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'dask_pairs' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"dask_pairs.{_LAZY_IMPORTS[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)

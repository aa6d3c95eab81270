"""The external metrics of permetrics' `ClusteringMetric`, with the same names."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import copy
from math import inf
from typing import Any, ClassVar

import numpy as np

from dask_pairs import api
from dask_pairs.errors import InputError
from dask_pairs.model.options import LabelInput
from dask_pairs.model.summary import Summary
from dask_pairs.records.array_version import compute_array_version
from dask_pairs.scores import ScoreSelection, get_score
from dask_pairs.storage.discovery import is_array_path
from dask_pairs.storage.versions import compute_files_version
from dask_pairs.summarizing.small_arrays import summarize_small_arrays

type MetricKeywords = Mapping[str, object] | None


def _create_method(name: str) -> Callable[..., float]:
    """Create the method for score `name`. If the score has a `beta`, it is the third argument."""
    score = get_score(name)

    def compute_metric(
        self: ClusteringMetric,
        y_true: LabelInput | None = None,
        y_pred: LabelInput | None = None,
        force_finite: bool | None = None,
        finite_value: float | None = None,
        **parameters: object,
    ) -> float:
        selection = ScoreSelection(
            name,
            self.force_finite if force_finite is None else force_finite,
            self.finite_value if finite_value is None else finite_value,
            parameters,
        )
        selection.resolve_calls()  # Rejects an invalid parameter before the labels are counted.
        return selection.compute(self._get_summary(y_true, y_pred)).values[name]

    def compute_metric_with_beta(
        self: ClusteringMetric,
        y_true: LabelInput | None = None,
        y_pred: LabelInput | None = None,
        beta: float = 1.0,
        force_finite: bool | None = None,
        finite_value: float | None = None,
        **parameters: object,
    ) -> float:
        return compute_metric(
            self, y_true, y_pred, force_finite, finite_value, beta=beta, **parameters
        )

    method: Any = compute_metric_with_beta if "beta" in score.parameters else compute_metric
    method.__name__, method.__qualname__ = name, f"ClusteringMetric.{name}"
    method.__doc__ = f"{score.title}: {score.formula}\n\n{score.meaning}"
    method.score = score
    return method


class ClusteringMetric:
    """Scores `y_pred` against `y_true`, using their values at the time of each call.

    Each method takes `y_true`, `y_pred`, `force_finite` and `finite_value` to override the
    constructor's. Other keywords are passed to `evaluate`; with `data=`, labels are column names.
    `X` is accepted and unused: the internal metrics, which need features, are not provided.

    >>> ClusteringMetric([0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 1, 2]).SS1S()
    0.25
    """

    SUPPORT: ClassVar[dict[str, dict[str, str]]]
    """Each metric's direction ("type"), range and best value, by short name."""

    def __init__(
        self,
        y_true: LabelInput | None = None,
        y_pred: LabelInput | None = None,
        X: object = None,
        force_finite: bool = True,
        finite_value: float | None = None,
        **keywords: Any,
    ) -> None:
        # An iterator would be exhausted by the first call.
        self.y_true = list(y_true) if isinstance(y_true, Iterator) else y_true
        self.y_pred = list(y_pred) if isinstance(y_pred, Iterator) else y_pred
        self.X = X
        self.force_finite = force_finite
        self.finite_value = 0.0 if finite_value is None else finite_value
        self._keywords = keywords
        self._cached_summary: tuple[Hashable, Summary] | None = None
        self._batch_version: Hashable | None = None

    MIS = mutual_info_score = _create_method("MIS")
    NMIS = normalized_mutual_info_score = _create_method("NMIS")
    RaS = rand_score = _create_method("RaS")
    ARS = adjusted_rand_score = _create_method("ARS")
    FMS = fowlkes_mallows_score = _create_method("FMS")
    HS = homogeneity_score = _create_method("HS")
    CS = completeness_score = _create_method("CS")
    VMS = v_measure_score = _create_method("VMS")
    PrS = precision_score = _create_method("PrS")
    ReS = recall_score = _create_method("ReS")
    FS = f_measure_score = _create_method("FS")
    CDS = czekanowski_dice_score = _create_method("CDS")
    HGS = hubert_gamma_score = _create_method("HGS")
    JS = jaccard_score = _create_method("JS")
    KS = kulczynski_score = _create_method("KS")
    MNS = mc_nemar_score = _create_method("MNS")
    PhS = phi_score = _create_method("PhS")
    RTS = rogers_tanimoto_score = _create_method("RTS")
    RRS = russel_rao_score = _create_method("RRS")
    SS1S = sokal_sneath1_score = _create_method("SS1S")
    SS2S = sokal_sneath2_score = _create_method("SS2S")
    PuS = purity_score = _create_method("PuS")
    EnS = entropy_score = _create_method("EnS")
    TauS = tau_score = _create_method("TauS")
    GAS = gamma_score = _create_method("GAS")
    GPS = gplus_score = _create_method("GPS")

    def get_metric_by_name(
        self, metric_name: str, paras: MetricKeywords = None
    ) -> dict[str, float]:
        """Return {metric_name: value}, with `paras` as the method's keywords."""
        return {metric_name: _get_method(metric_name)(self, **(paras or {}))}

    def get_metrics_by_list_names(
        self, list_metric_names: Iterable[str], list_paras: Iterable[MetricKeywords] | None = None
    ) -> dict[str, float]:
        """Return the values by name. `list_paras` has the keywords, or None, for each name."""
        names = list(list_metric_names)
        paras = [None] * len(names) if list_paras is None else list(list_paras)
        if len(paras) != len(names):
            raise InputError(
                f"list_paras needs one entry for each of the {len(names)} names, not {len(paras)}."
            )
        return self.get_metrics_by_dict(dict(zip(names, paras, strict=True)))

    def get_metrics_by_dict(self, metrics_dict: Mapping[str, MetricKeywords]) -> dict[str, float]:
        """Return the values by name. `metrics_dict` maps each name to its keywords, or to None."""
        methods = {name: _get_method(name) for name in metrics_dict}
        # The labels cannot change within this call, so its metrics share one summary.
        batch = copy(self)
        batch._batch_version = self._compute_version() or object()
        values = {
            name: methods[name](batch, **(paras or {})) for name, paras in metrics_dict.items()
        }
        self._cached_summary = batch._cached_summary
        return values

    @staticmethod
    def get_support(name: str = "all", verbose: bool = True) -> dict[str, Any]:
        """Return a metric's direction ("type"), range and best value, or all by short name."""
        if name == "all":
            short_names = dict.fromkeys(method.__name__ for method in _METHODS.values())
            return {key: ClusteringMetric.get_support(key, verbose) for key in short_names}
        score = _get_method(name).score
        best_value = score.high if score.higher_is_better else score.low
        support = {
            "type": "max" if score.higher_is_better else "min",
            "range": score.interval,
            "best": "unknown" if best_value == inf else f"{best_value:g}",
        }
        if verbose:
            print(f"{name}: {support}")
        return support

    def _get_summary(self, y_true: LabelInput, y_pred: LabelInput) -> Summary:
        """Return the cached summary if the stored labels are unchanged, else count the labels."""
        truth = self.y_true if y_true is None else y_true
        pred = self.y_pred if y_pred is None else y_pred
        if truth is None or pred is None:
            raise InputError("Pass y_true and y_pred, to ClusteringMetric or to the method.")
        uses_stored_labels = y_true is None and y_pred is None
        version = (self._batch_version or self._compute_version()) if uses_stored_labels else None
        if self._cached_summary and self._cached_summary[0] == version:
            return self._cached_summary[1]
        summary = _summarize_labels(truth, pred, self._keywords)
        if version is not None:
            self._cached_summary = version, summary
        return summary

    def _compute_version(self) -> Hashable | None:
        """Return a fingerprint of the stored labels, or None if their type has none."""
        keywords, sides = self._keywords, [self.y_true, self.y_pred]
        if keywords.get("data") is None:
            count = keywords.get("count")
            arrays = sides if count is None else [*sides, count]
            versions = tuple(map(compute_array_version, arrays))
        else:
            datasets = keywords.get("data"), keywords.get("pred_data")
            files = (compute_files_version(dataset) for dataset in datasets if dataset is not None)
            versions = (*map(str, sides), *files)
        return None if None in versions else versions


def _summarize_labels(truth: LabelInput, pred: LabelInput, keywords: dict[str, Any]) -> Summary:
    if not keywords and (summary := summarize_small_arrays(truth, pred)):
        return summary
    if keywords.get("data") is None:
        truth, pred = _flatten_labels(truth, pred)
        keywords = keywords | {"by_position": True}
    return api.evaluate(truth, pred, **keywords).summary


def _flatten_labels(truth: LabelInput, pred: LabelInput) -> list[LabelInput]:
    """Flatten nested lists and arrays of unequal shapes in C order, as permetrics does."""
    sides = [np.array(labels, object) if _is_nested(labels) else labels for labels in (truth, pred)]
    shapes = [getattr(labels, "shape", None) for labels in sides]
    is_volume = [isinstance(shape, tuple) and len(shape) > 1 for shape in shapes]
    # Stored volumes cannot be flattened, and equal shapes already pair the same items.
    if any(map(is_array_path, sides)) or (all(is_volume) and shapes[0] == shapes[1]):
        return sides
    return [
        labels.ravel() if isinstance(labels, np.ndarray) and labels.ndim > 1 else labels
        for labels in sides
    ]


def _is_nested(labels: object) -> bool:
    if not isinstance(labels, list | tuple) or not labels:
        return False
    return isinstance(labels[0], list | np.ndarray)


_METHODS = {
    name: member for name, member in vars(ClusteringMetric).items() if hasattr(member, "score")
}


def _get_method(name: str) -> Any:
    if name not in _METHODS:
        short_names = ", ".join(ClusteringMetric.get_support(verbose=False))
        raise InputError(f"{name!r} is not an external metric. The short names are {short_names}.")
    return _METHODS[name]


ClusteringMetric.SUPPORT = ClusteringMetric.get_support(verbose=False)

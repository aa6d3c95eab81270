"""scikit-learn's supervised clustering functions, with the same names and signatures.

Labels may be any one-dimensional arrays that `evaluate` accepts, and are paired by position. Each
call counts them again, so for several scores call `evaluate` once. `dask-pairs scores` gives each
score's formula and range.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dask_pairs import api
from dask_pairs.errors import InputError, import_extra
from dask_pairs.model.labels import Label, get_label_sort_key
from dask_pairs.model.options import LabelInput
from dask_pairs.model.summary import Summary
from dask_pairs.result import Result
from dask_pairs.scores import ScoreSelection
from dask_pairs.storage.array_files import open_array_path
from dask_pairs.storage.discovery import is_array_path
from dask_pairs.summarizing.small_arrays import summarize_small_arrays
from dask_pairs.table import Contingency

__all__ = [
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "completeness_score",
    "contingency_matrix",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "hubert_gamma_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "rand_score",
    "sokal_sneath1_score",
    "sokal_sneath2_score",
    "v_measure_score",
]


def rand_score(labels_true: LabelInput, labels_pred: LabelInput) -> float:
    """Return the fraction of pairs on which the two sides agree, from 0 to 1."""
    return _compute_score("rand", labels_true, labels_pred)


def adjusted_rand_score(labels_true: LabelInput, labels_pred: LabelInput) -> float:
    """Return the Rand index adjusted for chance, from -0.5 to 1.

    >>> adjusted_rand_score([0, 0, 0, 1, 1], [0, 1, 0, 1, 0])
    -0.25
    """
    return _compute_score("adjusted_rand", labels_true, labels_pred)


def fowlkes_mallows_score(labels_true: LabelInput, labels_pred: LabelInput) -> float:
    """Return the geometric mean of pair precision and recall; 0 when a side is all singletons."""
    return _compute_score("fowlkes_mallows", labels_true, labels_pred)


def hubert_gamma_score(
    labels_true: LabelInput,
    labels_pred: LabelInput,
    *,
    force_finite: bool = True,
    finite_value: float = 0.0,
) -> float:
    """Return the correlation of the two sides over pairs, from -1 to 1.

    It is undefined when either side is one cluster or all singletons.
    """
    return _compute_score("HGS", labels_true, labels_pred, force_finite, finite_value)


def sokal_sneath1_score(
    labels_true: LabelInput,
    labels_pred: LabelInput,
    *,
    force_finite: bool = True,
    finite_value: float = 0.0,
) -> float:
    """Return yy / (yy + 2(yn + ny)), from 0 to 1; undefined if both sides are all singletons."""
    return _compute_score("SS1S", labels_true, labels_pred, force_finite, finite_value)


def sokal_sneath2_score(
    labels_true: LabelInput,
    labels_pred: LabelInput,
    *,
    force_finite: bool = True,
    finite_value: float = 0.0,
) -> float:
    """Return 2(yy + nn) / (2(yy + nn) + yn + ny), from 0 to 1; undefined for a single item."""
    return _compute_score("SS2S", labels_true, labels_pred, force_finite, finite_value)


def mutual_info_score(
    labels_true: LabelInput,
    labels_pred: LabelInput,
    *,
    contingency: ArrayLike | Contingency | None = None,
) -> float:
    """Return the mutual information in nats, of the labels or of `contingency` if it is set."""
    if contingency is None:
        return _compute_score("mutual_info", labels_true, labels_pred)
    values = ScoreSelection("mutual_info").compute(_summarize_matrix(contingency)).values
    return values["mutual_info"]


def normalized_mutual_info_score(
    labels_true: LabelInput, labels_pred: LabelInput, *, average_method: str = "arithmetic"
) -> float:
    """Return the mutual information divided by an average of the two entropies, from 0 to 1."""
    return _compute_score(
        "normalized_mutual_info", labels_true, labels_pred, average_method=average_method
    )


def adjusted_mutual_info_score(
    labels_true: LabelInput, labels_pred: LabelInput, *, average_method: str = "arithmetic"
) -> float:
    """Return the mutual information adjusted for chance: about 0 for random labels, at most 1."""
    return _compute_score(
        "adjusted_mutual_info", labels_true, labels_pred, average_method=average_method
    )


def homogeneity_score(labels_true: LabelInput, labels_pred: LabelInput) -> float:
    """Return 1 - H(truth | pred) / H(truth), which is 1 if no true clusters are merged."""
    return _compute_score("homogeneity", labels_true, labels_pred)


def completeness_score(labels_true: LabelInput, labels_pred: LabelInput) -> float:
    """Return 1 - H(pred | truth) / H(pred), which is 1 if no true cluster is split."""
    return _compute_score("completeness", labels_true, labels_pred)


def v_measure_score(
    labels_true: LabelInput, labels_pred: LabelInput, *, beta: float = 1.0
) -> float:
    """Return the harmonic mean of homogeneity and completeness; `beta` weights the latter."""
    return _compute_score("v_measure", labels_true, labels_pred, beta=beta)


def homogeneity_completeness_v_measure(
    labels_true: LabelInput, labels_pred: LabelInput, *, beta: float = 1.0
) -> tuple[float, ...]:
    """Return homogeneity, completeness and V-measure, from one pass."""
    selection = ScoreSelection("homogeneity,completeness,v_measure", parameters={"beta": beta})
    return _compute_scores(selection, labels_true, labels_pred)


def pair_confusion_matrix(
    labels_true: LabelInput, labels_pred: LabelInput
) -> NDArray[np.int64 | np.object_]:
    """Return the ordered pair counts 2 * [[nn, ny], [yn, yy]], as Python ints if beyond int64."""
    yy, yn, ny, nn = pairs = _evaluate_labels(labels_true, labels_pred).pairs
    dtype = np.int64 if 2 * sum(pairs) < 2**63 else object
    return 2 * np.array([[nn, ny], [yn, yy]], dtype)


def contingency_matrix(
    labels_true: LabelInput,
    labels_pred: LabelInput,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: DTypeLike = np.int64,
) -> Any:
    """Return the counts by true label (rows) and predicted label (columns), each in sorted order.

    `eps` is added to every entry. `sparse` returns a SciPy CSR matrix instead of an array.
    """
    if eps is not None and sparse:
        raise InputError("eps cannot be used with sparse=True: it would fill every entry.")
    _validate_one_dimensional(labels_true=labels_true, labels_pred=labels_pred)
    table = api.contingency(labels_true, labels_pred, by_position=True).to_coded_table()
    indices = (
        _compute_ranks(table.truth, table.truth_labels),
        _compute_ranks(table.pred, table.pred_labels),
    )
    if sparse:
        scipy_sparse = import_extra("scipy.sparse", "matching", "sparse=True")
        return scipy_sparse.csr_matrix((table.counts, indices), dtype=dtype)
    matrix = np.zeros([ranks.max() + 1 for ranks in indices], dtype)
    matrix[indices] = table.counts
    return matrix if eps is None else matrix + eps


def _compute_score(
    name: str,
    truth: LabelInput,
    pred: LabelInput,
    force_finite: bool = True,
    finite_value: float = 0.0,
    **parameters: object,
) -> float:
    selection = ScoreSelection(name, force_finite, finite_value, parameters)
    return _compute_scores(selection, truth, pred)[0]


def _compute_scores(
    selection: ScoreSelection, truth: LabelInput, pred: LabelInput
) -> tuple[float, ...]:
    selection.resolve_calls()  # Rejects an invalid parameter before the labels are counted.
    summary = summarize_small_arrays(truth, pred) or _evaluate_labels(truth, pred).summary
    return tuple(selection.compute(summary).values.values())


def _evaluate_labels(labels_true: LabelInput, labels_pred: LabelInput) -> Result:
    _validate_one_dimensional(labels_true=labels_true, labels_pred=labels_pred)
    return api.evaluate(labels_true, labels_pred, by_position=True)


def _validate_one_dimensional(**arguments: object) -> None:
    for name, labels in arguments.items():
        shape = getattr(open_array_path(labels) if is_array_path(labels) else labels, "shape", ())
        if isinstance(shape, tuple) and len(shape) > 1:
            raise InputError(
                f"{name} must be one-dimensional, but has shape {shape}. Convert one-hot rows "
                "with argmax(axis=1), flatten a column, or score volumes with dask_pairs.evaluate."
            )


def _compute_ranks(codes: NDArray[np.int64], labels: Sequence[Label]) -> NDArray[np.intp]:
    """Return the rank of each of `codes` among the sorted `labels` that occur."""
    used_codes, inverse = np.unique(codes, return_inverse=True)
    keys = [get_label_sort_key(labels[code]) for code in used_codes.tolist()]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[inverse]


def _summarize_matrix(matrix: Any) -> Summary:
    """Summarize a dense or sparse `matrix`. Float entries are scaled to proportional integers."""
    if isinstance(matrix, Contingency):
        return matrix.evaluate().summary
    is_sparse = hasattr(matrix, "tocoo")
    matrix = matrix.tocoo() if is_sparse else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "iuf":
        raise InputError("contingency must be a two-dimensional matrix of counts.")
    rows, columns = (matrix.row, matrix.col) if is_sparse else matrix.nonzero()
    counts = matrix.data if is_sparse else matrix[rows, columns]
    if not (np.isfinite(counts) & (counts >= 0)).all():
        raise InputError("contingency must contain finite counts, 0 or more.")
    if counts.dtype.kind == "f":
        # Scaling by a power of two adds no rounding error.
        counts = counts.astype(np.float64)
        counts = np.rint(np.ldexp(counts, 62 - np.frexp(counts.sum())[1])).astype(np.int64)
    return api.evaluate(rows, columns, count=counts).summary

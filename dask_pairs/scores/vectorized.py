"""The scores of a curve, for all its rows at once, in float64.

The score functions use Python integers, which is too slow for millions of thresholds. These
formulas avoid their subtractions of nearly equal terms, and agree with them up to rounding.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.errors import InputError, OptionName, UndefinedScoreError
from dask_pairs.model.curve_data import CurveColumns, CurveData
from dask_pairs.scores.base import Score
from dask_pairs.scores.registry import REGISTRY, get_score
from dask_pairs.scores.selection import ScoreSelection

type Floats = NDArray[np.float64]

DEFAULT_BEST_SCORE = "pair_f"
# The temporary arrays of this many rows fit in the CPU cache.
CHUNK_ROWS = 1 << 16


class _PairCounts(NamedTuple):
    yy: Floats
    yn: Floats
    ny: Floats
    nn: Floats


class _Terms:
    """The terms of the formulas for the rows of `columns`. `p`, `q` and `t` are as in `pairs`."""

    def __init__(self, curve: CurveData, columns: CurveColumns, beta: float) -> None:
        self.curve, self.columns, self.beta = curve, columns, beta
        self.yy, self.q = columns.yy.astype(np.float64), columns.pred_pairs.astype(np.float64)
        self.p, self.t = float(curve.truth_pairs), float(curve.n * (curve.n - 1) // 2)

    @cached_property
    def counts(self) -> _PairCounts:
        counts = self.curve.count_pairs(self.columns)
        return _PairCounts._make(count.astype(np.float64) for count in counts)

    @property
    def agreements(self) -> Floats:
        return self.yy + self.counts.nn

    @property
    def errors(self) -> Floats:
        return self.counts.yn + self.counts.ny

    @property
    def covariance(self) -> Floats:
        """T*yy - P*Q."""
        return self.yy * self.counts.nn - self.counts.yn * self.counts.ny

    @property
    def not_p(self) -> Floats:
        return self.counts.ny + self.counts.nn

    @property
    def not_q(self) -> Floats:
        return self.counts.yn + self.counts.nn

    def compute_f_measure(self, matches: Floats, truth: Floats | float, pred: Floats) -> Floats:
        precision_weight = 1 / (1 + self.beta * self.beta)
        return matches / ((1 - precision_weight) * truth + precision_weight * pred)


def _compute_adjusted_fowlkes_mallows(terms: _Terms) -> Floats:
    mean = np.sqrt(terms.p * terms.q)
    return (
        terms.covariance
        * (terms.t + mean)
        / (mean * (terms.t * terms.not_p + terms.p * terms.not_q))
    )


def _compute_bcubed_f(terms: _Terms) -> Floats:
    precision, recall = terms.columns.bcubed_precision, terms.columns.bcubed_recall
    return terms.compute_f_measure(precision * recall, precision, recall)


_FORMULAS: Mapping[str, Callable[[_Terms], Floats]] = {
    "hubert_gamma": lambda terms: (
        terms.covariance / np.sqrt((terms.p * terms.not_p) * (terms.q * terms.not_q))
    ),
    "hubert_gamma_raw": lambda terms: terms.covariance,
    "sokal_sneath1": lambda terms: terms.yy / (terms.yy + 2 * terms.errors),
    "sokal_sneath2": lambda terms: 2 * terms.agreements / (2 * terms.agreements + terms.errors),
    "jaccard": lambda terms: terms.yy / (terms.yy + terms.errors),
    "dice": lambda terms: 2 * terms.yy / (terms.p + terms.q),
    "rand": lambda terms: np.where(terms.errors == 0, 1.0, terms.agreements / terms.t),
    "rogers_tanimoto": lambda terms: terms.agreements / (terms.agreements + 2 * terms.errors),
    "adjusted_rand": lambda terms: np.where(
        terms.errors == 0,
        1.0,
        2 * terms.covariance / (terms.p * terms.not_q + terms.q * terms.not_p),
    ),
    "fowlkes_mallows": lambda terms: terms.yy / np.sqrt(terms.p * terms.q),
    "adjusted_fowlkes_mallows": _compute_adjusted_fowlkes_mallows,
    "pair_precision": lambda terms: terms.yy / terms.q,
    "pair_recall": lambda terms: terms.yy / terms.p,
    "pair_f": lambda terms: terms.compute_f_measure(terms.yy, terms.p, terms.q),
    "kulczynski": lambda terms: terms.yy * (terms.p + terms.q) / (2 * terms.p * terms.q),
    "russel_rao": lambda terms: terms.yy / terms.t,
    "mcnemar": lambda terms: (
        (terms.curve.truth_pairs - terms.columns.pred_pairs) / np.sqrt(terms.errors)
    ),
    "bcubed_precision": lambda terms: terms.columns.bcubed_precision,
    "bcubed_recall": lambda terms: terms.columns.bcubed_recall,
    "bcubed_f": _compute_bcubed_f,
}


def select_curve_scores(selection: ScoreSelection) -> dict[str, Score]:
    """Map each requested name to its score. Raises InputError for one that a curve lacks."""
    scores: dict[str, Score] = {}
    for name in ["all"] if selection.names is None else selection.names:
        if name.lower() == "all":
            scores |= {key: REGISTRY[key] for key in _FORMULAS}
        elif (score := get_score(name)).name in _FORMULAS:
            scores[name] = score
        else:
            raise InputError(
                t"A curve has the pair and B-cubed scores, but not {score.name}. Compute that at "
                t"one {OptionName('threshold')}."
            )
    selection.validate_parameters(scores.values())
    return scores


def compute_curve_scores(
    curve: CurveData, columns: CurveColumns, selection: ScoreSelection
) -> dict[str, Floats]:
    """Return the scores of `selection` for `columns`, a subset of the rows of `curve`.

    An undefined value is `finite_value`, or raises UndefinedScoreError unless `force_finite`.
    """
    scores = select_curve_scores(selection)
    beta = float(selection.parameters.get("beta", 1.0))  # type: ignore[arg-type]
    arrays = {name: np.empty(len(columns.yy)) for name in scores}
    for start in range(0, len(columns.yy), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        terms = _Terms(curve, columns.take(rows), beta)
        for name, score in scores.items():
            with np.errstate(divide="ignore", invalid="ignore"):
                arrays[name][rows] = _FORMULAS[score.name](terms)
            if not (is_defined := np.isfinite(arrays[name][rows])).all():
                if not selection.force_finite:
                    raise UndefinedScoreError(
                        t"{score.name} is undefined at the threshold "
                        t"{terms.columns.threshold[is_defined.argmin()]}: {score.undefined}. Pass "
                        t"{OptionName('force_finite', True)} to get "
                        t"{OptionName('finite_value')} instead."
                    )
                arrays[name][rows][~is_defined] = selection.finite_value
    return arrays


def validate_best_score(name: str) -> Score:
    """Return the score `name`, or raise InputError if it cannot select a threshold."""
    (score,) = select_curve_scores(ScoreSelection([get_score(name).name])).values()
    if not score.higher_is_better:
        raise InputError(f"{score.name} has no best value. Choose a score such as pair_f.")
    return score


def find_best_row(curve: CurveData, name: str, parameters: Mapping[str, object]) -> int | None:
    """Return the first row with the highest defined value of a score, or None if there is none."""
    score = validate_best_score(name)
    selection = ScoreSelection([score.name], True, -np.inf, score.select_arguments(parameters))
    best_row, best_value = None, -np.inf
    for start in range(0, len(curve), CHUNK_ROWS):
        columns = curve.columns.take(slice(start, start + CHUNK_ROWS))
        values = compute_curve_scores(curve, columns, selection)[score.name]
        if values[row := int(values.argmax())] > best_value:
            best_row, best_value = start + row, values[row]
    return best_row

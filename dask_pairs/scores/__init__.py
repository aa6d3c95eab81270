"""The score registry. Each score is a pure function of a `Summary`."""

from dask_pairs.scores.base import AVERAGE_METHODS, Score
from dask_pairs.scores.registry import DISPLAY_SCORES, REGISTRY, get_score, select_scores
from dask_pairs.scores.selection import ScoreSelection, ScoreValues, validate_parameters

__all__ = [
    "AVERAGE_METHODS",
    "DISPLAY_SCORES",
    "REGISTRY",
    "Score",
    "ScoreSelection",
    "ScoreValues",
    "get_score",
    "select_scores",
    "validate_parameters",
]

"""Score lookup by name. Every `Score` that a family module defines is registered."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from types import MappingProxyType

from dask_pairs.errors import InputError
from dask_pairs.scores import information, matching, pairs, permetrics, sets
from dask_pairs.scores.base import Score

REGISTRY: Mapping[str, Score] = MappingProxyType(
    {
        score.name: score
        for module in (pairs, information, sets, matching, permetrics)
        for score in vars(module).values()
        if isinstance(score, Score)
    }
)

# The default scores of the terminal table, the notebook view and the HTML report.
DISPLAY_SCORES = (
    "hubert_gamma",
    "sokal_sneath1",
    "sokal_sneath2",
    "adjusted_rand",
    "pair_precision",
    "pair_recall",
    "normalized_mutual_info",
    "variation_of_information",
    "bcubed_f",
)

_SCORES_BY_ALIAS = {
    alias.lower(): score for score in REGISTRY.values() for alias in (score.name, *score.aliases)
}


def get_score(name: str) -> Score:
    """Return the score with the case-insensitive name or alias `name`, or raise InputError."""
    key = str(name).strip().lower()
    if key in _SCORES_BY_ALIAS:
        return _SCORES_BY_ALIAS[key]
    # "f1" and "precision" are ambiguous, and are too short to resemble "bcubed_f" or "pair_f".
    suffix = "_f" if key in ("f1", "f1_score", "f_score") else f"_{key}"
    close_aliases = [name for name in REGISTRY if name.endswith(suffix)]
    close_aliases = close_aliases or get_close_matches(key, _SCORES_BY_ALIAS)
    suggestions = dict.fromkeys(_SCORES_BY_ALIAS[alias].name for alias in close_aliases)
    hint = f" Did you mean {' or '.join(suggestions)}?" if suggestions else ""
    raise InputError(f"There is no score named {name!r}.{hint} `dask-pairs scores` lists them.")


def parse_score_names(names: str | Iterable[str]) -> list[str]:
    """Split `names`, a comma-separated string or an iterable of them, into single names."""
    texts = [names] if isinstance(names, str) else names
    return [name for text in texts for name in map(str.strip, str(text).split(",")) if name]


def resolve_score_names(names: str | Iterable[str] | None) -> dict[str, Score]:
    """Map each requested name to its score, in request order.

    None selects the default scores, and "all" every score outside the permetrics family.
    Raises InputError for an unknown name.
    """
    if names is None:
        return {name: score for name, score in REGISTRY.items() if score.default}
    scores: dict[str, Score] = {}
    for name in parse_score_names(names):
        if name.lower() == "all":
            scores |= {
                key: score for key, score in REGISTRY.items() if score.family != "permetrics"
            }
        else:
            scores[name] = get_score(name)
    return scores


def select_scores(names: str | Iterable[str] | None = None) -> list[Score]:
    """Return the distinct scores that `resolve_score_names` selects for `names`."""
    return list({score.name: score for score in resolve_score_names(names).values()}.values())

"""The options of the human-readable output formats."""

from collections.abc import Callable
from dataclasses import dataclass

from dask_pairs.errors import OptionName
from dask_pairs.scores import get_score


@dataclass(frozen=True)
class DisplayOptions:
    is_verbose: bool = False
    """Whether the terminal output has the execution statistics."""
    lists_clusters: bool = True
    """Whether the terminal output lists the splits and merges."""
    format_option: Callable[[OptionName], str] = str
    """Renders an option in the syntax of the caller's interface."""
    uses_titles: bool = False
    """Whether a score appears as "Pair recall" instead of "pair_recall"."""

    def format_option_name(self, name: str) -> str:
        return self.format_option(OptionName(name))

    def format_score_name(self, name: str) -> str:
        return get_score(name).title if self.uses_titles else name

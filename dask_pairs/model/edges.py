"""`Edges`, which describes a clustering as the connected components of an edge list."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from math import isnan
from numbers import Real
from typing import NamedTuple

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.options import Options


@dataclass(frozen=True)
class Edges:
    """A clustering whose clusters are the connected components of a table of id pairs.

    Parameters
    ----------
    left, right : str
        The columns with the ids of the two endpoints.
    similarity : str, optional
        A numeric column in which higher is closer.
    threshold : float, optional
        Only edges with `similarity >= threshold`, or `distance <= threshold`, connect items.
    distance : str, optional
        In place of `similarity`, a column in which lower is closer.

    Raises
    ------
    InputError
        If a column is not given by name, or `threshold` is not a number or has no column.

    Examples
    --------
    >>> str(Edges("id_l", "id_r", similarity="probability", threshold=0.9))
    'edges(id_l, id_r, probability >= 0.9)'
    """

    left: str | int
    right: str | int
    similarity: str | int | None = None
    threshold: float | None = None
    _: KW_ONLY
    distance: str | int | None = None

    def __post_init__(self) -> None:
        similarity, distance, threshold = map(OptionName, ("similarity", "distance", "threshold"))
        for column in self.columns:
            if not isinstance(column, str | int):
                raise InputError(f"Edges takes column names, not a {type(column).__name__}.")
        if str(self.left) == str(self.right):
            raise InputError(f"An edge needs two id columns, but both are {self.left!r}.")
        if self.similarity is not None and self.distance is not None:
            raise InputError(t"Pass either {similarity} or {distance}, not both.")
        if self.threshold is not None:
            if self.value_column is None:
                raise InputError(t"{threshold} needs a column: {similarity} or {distance}.")
            object.__setattr__(self, "threshold", _convert_threshold(threshold, self.threshold))

    @property
    def value_column(self) -> str | int | None:
        """The column of similarities or distances."""
        return self.distance if self.similarity is None else self.similarity

    @property
    def columns(self) -> tuple[str | int, ...]:
        """The names of the two id columns, and of `value_column` if there is one."""
        value_columns = () if self.value_column is None else (self.value_column,)
        return self.left, self.right, *value_columns

    @property
    def sign(self) -> int:
        """The factor that converts a value to a key, which is lower for a closer pair."""
        return -1 if self.distance is None else 1

    def __str__(self) -> str:
        text = ", ".join(map(str, self.columns))
        if self.threshold is not None:
            text += f" {'>=' if self.distance is None else '<='} {self.threshold!r}"
        return f"edges({text})"


class EdgeOptions(NamedTuple):
    """The edge lists of a job. A side that has labels is None."""

    truth: Edges | None
    pred: Edges | None
    sweep_thresholds: tuple[float, ...] | None = None
    """None unless the job is a sweep, and empty for a sweep over all thresholds."""


def create_edge_job_options(edge_options: EdgeOptions, keywords: Mapping[str, object]) -> Options:
    """Return the options of a job with edge lists, or raise InputError if one does not apply."""
    on, data, total_items = map(OptionName, ("on", "data", "total_items"))
    keywords = {name: value for name, value in keywords.items() if value is not None}
    truth, pred, _ = edge_options
    if "data" not in keywords:
        raise InputError(t"Edges names the columns of a table. Pass the table as {data}.")
    invalid_names = ["by_position"] if keywords.get("by_position") else []
    invalid_names += ["count", *(["truth_noise", "truth_ignore"] if truth else [])]
    invalid_names += ["pred_on", "pred_noise", "pred_ignore"] if pred else []
    invalid_names += ["by"] if truth and pred else []
    if name := next((name for name in invalid_names if name in keywords), None):
        raise InputError(t"{OptionName(name)} does not apply to an edge list.")
    if truth and pred:
        if "total_items" not in keywords:
            raise InputError(
                t"Edges on both sides need {total_items}, as no input lists the items that have "
                t"no edge."
            )
        keywords["on"] = truth.left
    elif "on" not in keywords:
        raise InputError(t"Pass {on}, the id column of the dataset that has the labels.")
    if "pred_data" not in keywords:
        if isinstance(paths := keywords["data"], Iterator):
            keywords["data"] = list(paths)
        keywords["pred_data"] = keywords["data"]
        keywords.setdefault("pred_format", keywords.get("truth_format"))
    options = Options.from_keywords(keywords)
    if len(options.inputs.id_columns[0]) > 1:
        raise InputError(t"An endpoint of an edge is one column, so {on} must name one column.")
    return options


def convert_thresholds(thresholds: object) -> tuple[float, ...]:
    """Return the distinct `thresholds`, ascending. Raises InputError unless they are numbers."""
    option = OptionName("thresholds")
    if isinstance(thresholds, str | bytes) or not isinstance(thresholds, Iterable):
        raise InputError(t"{option} must be a list of numbers, not {thresholds!r}.")
    if not (values := {_convert_threshold(option, value) for value in thresholds}):
        raise InputError(t"{option} is empty. Omit it to get every threshold.")
    return tuple(sorted(values))


def _convert_threshold(option: OptionName, value: object) -> float:
    if not isinstance(value, Real) or isnan(value):
        raise InputError(t"{option} takes a number, not {value!r}.")
    return float(value)

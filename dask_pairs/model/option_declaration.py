"""Declares an option as a dataclass field, with its help text, choices and bounds."""

from dataclasses import Field, dataclass, field, fields
from functools import cache
from numbers import Real
from typing import Any, Literal, NamedTuple, SupportsIndex, get_args, get_origin

from dask_pairs.errors import InputError, OptionName


class OptionSpec(NamedTuple):
    """The properties of an option other than its name, type and default."""

    help: str
    metavar: str | None = None
    """The placeholder of the flag's value in `--help`."""
    bounds: tuple[int, int] | tuple[float, float] | None = None
    """The valid range. Integer bounds are inclusive; a float lower bound is exclusive."""
    repeatable: bool = False
    has_flag: bool = True
    section: str | None = None
    """The `--help` heading, if it is not that of the option's group."""


def declare_option[T](default: T, help: str, metavar: str | None = None, **spec: Any) -> T:
    """Return a dataclass field with `default` and an `OptionSpec` of the other arguments."""
    return field(default=default, metadata={OptionSpec: OptionSpec(help, metavar, **spec)})


def list_options(*groups: type[OptionGroup]) -> list[tuple[Field[object], OptionSpec]]:
    """Return the documented options of `groups`, in declaration order."""
    return [
        (option, option.metadata[OptionSpec])
        for group in groups
        for option in fields(group)
        if OptionSpec in option.metadata
    ]


def get_choices(option: Field[object]) -> tuple[str, ...]:
    """Return the values of `option` if its type is a Literal alias, optional or not, else ()."""
    alias, *_ = get_args(option.type) or [option.type]
    value = getattr(alias, "__value__", None)
    return get_args(value) if get_origin(value) is Literal else ()


@cache
def _list_constrained_options(group: type[OptionGroup]) -> list[tuple[Field[object], OptionSpec]]:
    options = list_options(group)
    return [(option, spec) for option, spec in options if spec.bounds or get_choices(option)]


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """Base class that raises InputError for a value outside an option's choices or bounds."""

    def __post_init__(self) -> None:
        for option, spec in _list_constrained_options(type(self)):  # type: ignore[arg-type]
            if (value := getattr(self, option.name)) is option.default:
                continue
            name = OptionName(option.name)
            if (choices := get_choices(option)) and value not in (*choices, option.default):
                raise InputError(t"{name} must be one of {', '.join(choices)}, not {value!r}.")
            if spec.bounds and value is not None:
                _validate_range(name, value, *spec.bounds)


def _validate_range(name: OptionName, value: object, low: float, high: float) -> None:
    if isinstance(low, int):
        if not (isinstance(value, SupportsIndex) and low <= value.__index__() <= high):
            raise InputError(t"{name} must be an integer from {low} to {high:,}, not {value!r}.")
    elif not (isinstance(value, Real) and low < float(value) <= high):
        raise InputError(t"{name} must be above {low:g} and at most {high:g}, not {value!r}.")

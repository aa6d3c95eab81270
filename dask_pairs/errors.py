"""The exceptions that users see. Each message names the cause and how to correct it."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from string.templatelib import Template, convert
from types import ModuleType
from typing import NamedTuple


class OptionName(NamedTuple):
    """An option in an error message, which each interface renders in its own syntax.

    Interpolate it in a template string: `InputError(t"Raise {OptionName('memory_limit')}.")`.
    """

    name: str
    value: str | bool | None = None
    """The value to suggest, if any."""

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class DaskPairsError(ValueError):
    """Base class of every expected error of dask-pairs.

    The message is a string, or a template string that may interpolate `OptionName` values and
    other errors of this class.
    """

    def __init__(self, message: str | Template) -> None:
        self.message_parts = tuple(_iter_message_parts(message))
        super().__init__(self.format_message(str))

    def format_message(self, format_option: Callable[[OptionName], str]) -> str:
        """Return the message, with each option rendered by `format_option`."""
        return "".join(
            format_option(part) if isinstance(part, OptionName) else part
            for part in self.message_parts
        )


class InputError(DaskPairsError):
    """The data or an option is invalid."""


class LimitError(DaskPairsError):
    """The job exceeds the memory limit, the scratch space or a documented limit."""


class ClusterError(DaskPairsError):
    """The Dask scheduler, its workers or the batch system cannot run the job."""


class MissingExtraError(DaskPairsError, ImportError):
    """An optional dependency is not installed."""


class UndefinedScoreError(DaskPairsError, ZeroDivisionError):
    """A score has a zero denominator, and `force_finite` is false."""


class RereadRequired(Exception):
    """An internal signal to plan the job again with `split_text=False`.

    A text file was split inside a quoted value, or has a number format that its sample lacked.
    """


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import the optional `module`, or raise MissingExtraError naming `extra` and `purpose`."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"{purpose} needs {module.partition('.')[0]}. "
        if extra == "hdf5" and sys.version_info >= (3, 15):  # The extra installs nothing there.
            message += "It has no build for this Python version, so use a Python 3.14 environment. "
        message += f'In your clone of dask-pairs, run: pip install ".[{extra}]"'
        raise MissingExtraError(message) from error


def _iter_message_parts(message: object) -> Iterator[str | OptionName]:
    if isinstance(message, DaskPairsError):
        yield from message.message_parts
    elif isinstance(message, Template):
        for part in message:
            if isinstance(part, str):
                yield part
            elif part.conversion or part.format_spec:
                yield format(convert(part.value, part.conversion), part.format_spec)
            else:
                yield from _iter_message_parts(part.value)
    else:
        yield message if isinstance(message, OptionName) else str(message)

"""Converts exceptions and signals to a one-line message and an exit status."""

import atexit
import gc
import signal
import sys
from typing import NoReturn

import click

from dask_pairs.errors import DaskPairsError, OptionName
from dask_pairs.storage.scratch import raise_on_termination


class ErrorHandlingGroup(click.Group):
    """A group whose commands run their cleanup and exit without a traceback on expected errors."""

    def invoke(self, context: click.Context) -> object:
        # Garbage collection of numba's objects at exit takes longer than a small job.
        atexit.register(gc.freeze)
        try:
            with raise_on_termination():
                return super().invoke(context)
        except click.UsageError as error:
            message = error.format_message()
            if message.isprintable() or isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            raise click.UsageError(escape_control_characters(message), error.ctx) from error
        except DaskPairsError as error:
            _exit_with_error(error.format_message(format_flag))
        except BrokenPipeError:
            raise  # click exits without a message.
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            _exit_with_error(f"{prefix}{error.strerror or error}")
        except MemoryError:
            _exit_with_error("Out of memory. Set a lower --memory-limit to spill more to disk.")
        except KeyboardInterrupt:
            _exit_with_error("Interrupted.", 128 + signal.SIGINT)


def format_flag(option: OptionName) -> str:
    """Return `option` in command line syntax, such as `--nulls drop` or `--no-force-finite`."""
    flag = ("--no-" if option.value is False else "--") + option.name.replace("_", "-")
    return f"{flag} {option.value or "''"}" if isinstance(option.value, str) else flag


def escape_control_characters(text: str) -> str:
    """Escape `text` for a terminal. The import is deferred, because `output` imports NumPy."""
    from dask_pairs.output import value_formatting

    return value_formatting.escape_control_characters(text)


def _exit_with_error(message: str, exit_status: int = 1) -> NoReturn:
    click.echo(f"Error: {escape_control_characters(message)}", err=True)
    sys.exit(exit_status)

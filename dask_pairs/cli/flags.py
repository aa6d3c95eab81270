"""The command classes and shared flags. Flags for keywords derive from `model.options`."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any, Literal

import click

from dask_pairs.cli.error_handling import format_flag
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.option_declaration import OptionGroup, get_choices, list_options
from dask_pairs.model.options import (
    SCHEDULER_OPTIONS,
    InputOptions,
    OutputOptions,
    Resources,
    Rules,
    check_extension,
)

# Parsed values by parameter name. Each flag determines the type of its value.
type ArgumentValues = dict[str, Any]

POSITIVE_INTEGER = click.IntRange(min=1)
_SUFFIX_EXPONENTS = {"K": 3, "M": 6, "B": 9, "G": 9}


class Flag(click.Option):
    """An option that `SectionedCommand` lists under the heading `section`."""

    section: str | None = None


class StrictCommand(click.Command):
    """A command that rejects a repeated single-valued option, where click keeps the last value."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(context).parse_args(list(args))
        unparsed_arguments = super().parse_args(context, args)
        for option, count in Counter(occurrences).items():
            if count > 1 and not option.multiple and not context.resilient_parsing:
                names = "/".join([*option.opts, *option.secondary_opts])
                context.fail(f"{names} was given {count} times, but takes one value.")
        return unparsed_arguments


class OutputPath(click.ParamType):
    """The path of a file that is always written in one format."""

    name = "file"

    def __init__(self, file_format: Literal["HTML", "JSON"], hint: str = "") -> None:
        self.file_format, self.hint = file_format, hint

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            check_extension(value, self.file_format)
        except InputError as error:
            self.fail(f"{error} {self.hint}".strip(), param, ctx)
        return value


class SectionedCommand(StrictCommand):
    """A command whose help groups its flags by section."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(context)):
                sections[getattr(parameter, "section", "Help")].append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def parse_count(value: str) -> int:
    """Parse an integer, which may be written as 1e9, 200M or 1,000. Raise ValueError otherwise."""
    from decimal import Decimal

    text = value.upper().replace(",", "")
    exponent = _SUFFIX_EXPONENTS.get(text[-1:], 0)
    with suppress(ArithmeticError):
        number = Decimal(text[:-1] if exponent else text).scaleb(exponent)
        if number % 1 == 0:
            return int(number)
    raise ValueError(f"{value!r} is not an integer such as 5000, 1e6 or 200M.")


def _validate_requirement(expression: str) -> str:
    """Return `expression`, or raise InputError, which click reports as a usage error."""
    from dask_pairs.scores.requirements import Requirement

    return Requirement.from_expression(expression).expression


def create_flag(usage: str, help: str, **settings: Any) -> Flag:
    """Create a flag from its `usage`: "--on ID" takes a value, and "--wait" is a boolean.

    `settings` are passed to `click.Option`.
    """
    name, _, metavar = usage.partition(" ")
    if metavar:
        settings["metavar"] = metavar
    elif "type" not in settings:
        settings["is_flag"] = True
    if settings.get("multiple"):
        help += " Repeatable."
    return Flag([name], help=help, **settings)


def create_section(title: str, *flags: Flag) -> list[Flag]:
    """Return `flags`, with `title` as the section of those that have none."""
    for flag in flags:
        flag.section = flag.section or title
    return list(flags)


def create_option_flags(
    group: type[OptionGroup], *, include: Container[str] | None = None, exclude: Container[str] = ()
) -> Iterator[Flag]:
    """Yield a flag for each option of `group` that is in `include` and not in `exclude`.

    An omitted flag has no value, so the option's own default applies.
    """
    for option, spec in list_options(group):
        name = option.name
        if not spec.has_flag or name in exclude or (include is not None and name not in include):
            continue
        settings: dict[str, object] = {"multiple": spec.repeatable}
        if choices := get_choices(option):
            settings["type"] = click.Choice(choices)
        elif name == "total_items":
            settings["type"] = parse_count
        elif spec.bounds:
            low, high = spec.bounds
            # The library validates the range of an integer.
            is_integer = isinstance(low, int)
            settings["type"] = int if is_integer else click.FloatRange(low, high, min_open=True)
        help = f"{spec.help} [default: {option.default}]" if option.default else spec.help
        flag = create_flag(format_flag(OptionName(name, spec.metavar)), help, **settings)
        flag.section = spec.section
        yield flag


FORMAT_FLAG = create_flag(
    "--format",
    "The format of stdout.",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
)

SCORE_FLAGS = create_section(
    "Scores",
    create_flag("--scores A,B|all", "The scores; `dask-pairs scores` lists them.", multiple=True),
    create_flag(
        "--force-finite/--no-force-finite",
        "Replace an undefined score with the finite value (the default), or fail.",
        default=True,
    ),
    create_flag("--finite-value X", "The value of an undefined score. [default: 0]", type=float),
    create_flag("--beta X", "The weight of recall in the F scores and the V-measure.", type=float),
    create_flag("--average-method NAME", "For NMI and AMI: min, geometric, arithmetic or max."),
    create_flag("--log-base X", "For MI and VI: 2 gives bits. The default is nats.", type=float),
)

(REQUIRE_FLAG,) = create_section(
    "Scores",
    create_flag(
        "--require EXPRESSION",
        "Exit with status 3 unless a condition such as 'pair_recall>=0.6' holds.",
        type=_validate_requirement,
        multiple=True,
    ),
)

(BEST_FLAG,) = create_section(
    "Scores", create_flag("--best NAME", "The score that selects a threshold. [default: pair_f]")
)

OUTPUT_FLAGS = create_section(
    "Outputs",
    FORMAT_FLAG,
    create_flag("--report FILE", "Write a self-contained HTML report.", type=OutputPath("HTML")),
    create_flag("--verbose", "Print how the job ran, and log spills and retries to stderr."),
)

SCHEDULER_FLAGS = create_section(
    "Resources", *create_option_flags(Resources, include=SCHEDULER_OPTIONS)
)

# The parameters of both `score` and `submit`.
COMMON_FLAGS = [
    click.Argument(["data"], nargs=-1, required=True, type=click.Path(readable=False)),
    *create_section(
        "Inputs",
        create_flag("--truth COL", "The column of true labels."),
        create_flag("--pred COL", "A column of predicted labels.", multiple=True),
        create_flag(
            "--run NAME=PATH", "A candidate's own dataset, in place of --pred-data.", multiple=True
        ),
        *create_option_flags(InputOptions),
    ),
    *create_section(
        "Edge lists",
        create_flag("--truth-edges LEFT,RIGHT", "In place of --truth, two columns of linked ids."),
        create_flag("--pred-edges LEFT,RIGHT", "In place of --pred, two columns of linked ids."),
        create_flag("--similarity COL", "A column of the edges in which higher is closer."),
        create_flag("--distance COL", "A column of the edges in which lower is closer."),
        create_flag("--threshold X", "Use only the edges that are at least so close.", type=float),
    ),
    *create_section("Rules", *create_option_flags(Rules)),
    *SCORE_FLAGS,
    REQUIRE_FLAG,
    *OUTPUT_FLAGS,
    *create_section(
        "Outputs",
        create_flag(
            "--output FILE",
            "Save the result as JSON, for `dask-pairs show`.",
            type=OutputPath("JSON", "For CSV, pass --format csv and redirect stdout."),
        ),
        *create_option_flags(OutputOptions),
    ),
    *create_section("Resources", *create_option_flags(Resources, exclude=SCHEDULER_OPTIONS)),
]

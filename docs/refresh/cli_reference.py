"""Generates the command line reference from the click commands."""

import inspect
from collections import defaultdict
from textwrap import fill

import click

from dask_pairs.cli import main
from dask_pairs.workloads import WORKLOADS
from docs.refresh.markdown import format_code_list, format_table


def render_cli_reference() -> str:
    """Return a section for each command. A flag that `score` also has is described only there."""
    commands = dict(main.commands)
    score, systems = commands.pop("score"), commands.pop("submit").commands
    system_names = "|".join(name for name, system in systems.items() if not system.hidden)
    score_flags = _list_flags(score)
    sections = [
        _render_command("score", "score", score, {}),
        *(_render_command(name, name, command, score_flags) for name, command in commands.items()),
        _render_command("submit", f"submit {system_names}", systems["slurm"], score_flags),
        "## Workloads of generate",
        format_table(
            ["Workload", "Default rows", "Labels"],
            [
                (f"`{key}`", f"{spec.row_count:,}", spec.description)
                for key, spec in WORKLOADS.items()
            ],
        ),
    ]
    return "\n\n".join(sections)


def _list_flags(command: click.Command) -> dict[tuple[str, str], click.Option]:
    """Return the visible flags of `command` by (usage, description)."""
    context = click.Context(command)
    return {
        record: parameter
        for parameter in command.params
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context))
    }


def _render_command(
    title: str, name: str, command: click.Command, score_flags: dict[tuple[str, str], click.Option]
) -> str:
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    # click does not rewrap the paragraph after a backspace character, which has the examples.
    description, _, examples = inspect.cleandoc(command.help).partition("\n\n\b\n")
    parts = [f"## {title}", f"`dask-pairs {name} {usage}`", description]
    if examples:
        parts.append(f"```sh\n{examples}\n```")
    flags, rows_by_section = _list_flags(command), defaultdict(list)
    for (flag_usage, description), flag in flags.items():
        if (flag_usage, description) not in score_flags:
            section = (getattr(flag, "section", None) or "Flag") if title == "score" else "Flag"
            rows_by_section[section].append((f"`{flag_usage}`", description))
    parts += (format_table([key, "Description"], rows) for key, rows in rows_by_section.items())

    shared_names = [flag.opts[0] for record, flag in score_flags.items() if record in flags]
    own_names = {flag.opts[0] for flag in flags.values()}
    absent_names = [flag.opts[0] for flag in score_flags.values() if flag.opts[0] not in own_names]
    if len(shared_names) > len(absent_names):
        sentence = f"It also takes the flags of `score`, except {format_code_list(absent_names)}."
    else:
        sentence = f"It takes these flags of `score`: {format_code_list(shared_names)}."
    if shared_names:
        parts.append(fill(sentence, 100, break_on_hyphens=False))
    return "\n\n".join(parts)

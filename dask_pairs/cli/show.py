"""`dask-pairs show` and `dask-pairs scores`, which read no label data."""

import sys

import click

from dask_pairs.cli.flags import (
    BEST_FLAG,
    FORMAT_FLAG,
    OUTPUT_FLAGS,
    REQUIRE_FLAG,
    SCORE_FLAGS,
    SectionedCommand,
    StrictCommand,
)
from dask_pairs.cli.output_paths import validate_output_paths


@click.command(
    "show", cls=SectionedCommand, params=[*SCORE_FLAGS, REQUIRE_FLAG, BEST_FLAG, *OUTPUT_FLAGS]
)
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="RESULT..."
)
def show_result(paths: tuple[str, ...], **arguments: object) -> None:
    """Print any scores of a saved result or curve, or compare several, without the data."""
    from dask_pairs.cli.output_options import OutputSettings
    from dask_pairs.loading import load

    settings = OutputSettings.from_arguments(arguments)
    validate_output_paths({"--report": settings.report_path}, paths)
    result = settings.check_requirements(load(*paths))
    settings.write_output(result)
    settings.exit_on_failed_requirement(result)


@click.command("scores", cls=StrictCommand, params=[FORMAT_FLAG])
def list_scores(format: str) -> None:
    """List the scores, with their aliases and ranges."""
    from dask_pairs.output.score_list import write_score_list

    write_score_list(format, sys.stdout)

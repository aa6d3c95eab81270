"""`dask-pairs generate`."""

import shlex

import click

from dask_pairs import workloads
from dask_pairs.cli.error_handling import escape_control_characters
from dask_pairs.cli.flags import StrictCommand, parse_count
from dask_pairs.workloads import WORKLOADS


class _GenerateCommand(StrictCommand):
    """A command whose help ends with the list of workloads."""

    def format_epilog(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [
            (name, f"{workload.row_count:,} rows: {workload.description}")
            for name, workload in WORKLOADS.items()
        ]
        with formatter.section("Workloads"):
            formatter.write_dl(rows)


@click.command("generate", cls=_GenerateCommand)
@click.argument("workload", type=click.Choice(list(WORKLOADS)), metavar="WORKLOAD")
@click.argument("directory", type=click.Path(readable=False), metavar="DIR")
@click.option("--rows", type=parse_count, metavar="N", help="The row count, such as 1e6 or 200M.")
@click.option("--clusters", type=parse_count, metavar="N", help="The number of true clusters.")
@click.option("--file-rows", type=parse_count, metavar="N", help="The row count of each file.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The random seed.")
def generate_workload(workload: str, directory: str, seed: int, **sizes: int | None) -> None:
    """Write sample data of any size."""
    workloads.generate(workload, directory, seed=seed, **sizes)
    score_arguments = WORKLOADS[workload].get_score_arguments(directory)
    command = shlex.join(["dask-pairs", "score", *score_arguments])
    message = f"The data is in {directory}. To score it: {command}"
    click.echo(escape_control_characters(message), err=True)

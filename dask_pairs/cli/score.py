"""`dask-pairs score`."""

import sys

import click

from dask_pairs.cli.flags import (
    COMMON_FLAGS,
    SCHEDULER_FLAGS,
    SectionedCommand,
    create_flag,
    create_section,
)
from dask_pairs.cli.progress import create_progress_reporter

_DRY_RUN_FLAGS = create_section(
    "Resources", create_flag("--dry-run", "Print the stages, tasks and scratch space, and exit.")
)


@click.command(
    "score", cls=SectionedCommand, params=[*COMMON_FLAGS, *SCHEDULER_FLAGS, *_DRY_RUN_FLAGS]
)
def score_clustering(dry_run: bool, **arguments: object) -> None:
    """Score a predicted clustering against the truth.

    DATA is Parquet, CSV or TSV: files, directories, globs or URLs. Volumes (.npy or .zarr) take no
    column names: the first is the truth.

    \b
    dask-pairs score labels/ --truth entity --pred cluster
    dask-pairs score gold/ --pred-data run7/ --on id --truth entity --pred cluster
    dask-pairs score gold/ --run old=run6/ --run new=run7/ --on id --truth entity --pred cluster
    dask-pairs score truth.npy pred.zarr
    """
    from dask_pairs.cli.score_runner import ScoreRunner

    runner = ScoreRunner(arguments)
    if dry_run:
        from dask_pairs.api import describe_plan
        from dask_pairs.output.plan_format import write_plan

        plan = describe_plan(
            runner.truth, runner.candidates, runner.keywords | {"whole_process": True}
        )
        write_plan(plan, runner.output_settings.output_format, sys.stdout)
        return
    with create_progress_reporter() as report_progress:
        result = runner.compute_result(report_progress)
    runner.write_output(result)
    runner.output_settings.exit_on_failed_requirement(result)

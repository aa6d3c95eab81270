"""`dask-pairs pairwise`."""

from contextlib import nullcontext

import click

from dask_pairs.cli.flags import (
    COMMON_FLAGS,
    SCHEDULER_FLAGS,
    ArgumentValues,
    SectionedCommand,
    create_flag,
    create_section,
)
from dask_pairs.cli.output_paths import validate_output_paths
from dask_pairs.cli.progress import create_progress_reporter, enable_verbose_logging
from dask_pairs.errors import InputError
from dask_pairs.model.parameters import PAIRWISE_EXCLUDED_OPTIONS

_EXCLUDED_NAMES = {
    *PAIRWISE_EXCLUDED_OPTIONS,
    *("truth", "pred", "run", "truth_edges", "pred_edges", "similarity", "distance", "threshold"),
}
_COLUMN_FLAGS = create_section(
    "Inputs", create_flag("--columns A,B", "The columns of labels.", multiple=True)
)


@click.command(
    "pairwise",
    cls=SectionedCommand,
    params=[
        *_COLUMN_FLAGS,
        *(flag for flag in COMMON_FLAGS if flag.name not in _EXCLUDED_NAMES),
        *SCHEDULER_FLAGS,
    ],
)
def score_pairwise(columns: tuple[str, ...], **flag_values: object) -> None:
    """Score several clusterings, all against all, from one read.

    --pred-noise and --pred-ignore apply to every column. Volumes take no column names.

    \b
    dask-pairs pairwise runs/ --columns seed1,seed2,seed3 --scores ari
    dask-pairs pairwise a.npy b.npy c.zarr
    """
    from dask_pairs import api
    from dask_pairs.cli.job_arguments import extract_keywords
    from dask_pairs.cli.output_options import OutputSettings
    from dask_pairs.storage.discovery import is_array_path

    arguments: ArgumentValues = flag_values
    settings, keywords = OutputSettings.from_arguments(arguments), extract_keywords(arguments)
    result_path, paths = arguments["output"], keywords["data"]
    validate_output_paths({"--output": result_path, "--report": settings.report_path}, paths)
    if not columns and not all(map(is_array_path, paths)):
        raise InputError(
            "Pass a dataset and its columns of labels, as --columns A,B,C, or several volumes "
            "(.npy or .zarr) without --columns."
        )
    clusterings = ",".join(columns).split(",") if columns else keywords.pop("data")
    with (
        create_progress_reporter() as report_progress,
        enable_verbose_logging() if arguments["verbose"] else nullcontext(),
    ):
        pairwise_result = api.pairwise(
            clusterings, progress=report_progress, whole_process=True, **keywords
        )
    result = settings.check_requirements(pairwise_result)
    if result_path is not None:
        result.save(result_path)
    settings.write_output(result)
    settings.exit_on_failed_requirement(result)

"""`dask-pairs sweep`."""

import click

from dask_pairs.cli.flags import (
    BEST_FLAG,
    COMMON_FLAGS,
    SCHEDULER_FLAGS,
    ArgumentValues,
    SectionedCommand,
    create_flag,
    create_section,
)
from dask_pairs.cli.progress import create_progress_reporter
from dask_pairs.model.parameters import SWEEP_EXCLUDED_OPTIONS

_EXCLUDED_NAMES = {
    *SWEEP_EXCLUDED_OPTIONS,
    *("run", "require", "pred", "pred_on", "pred_noise", "pred_ignore", "threshold"),
    *("average_method", "log_base"),
}
_THRESHOLD_FLAGS = create_section(
    "Edge lists",
    create_flag("--thresholds A,B", "Score only these thresholds.", multiple=True),
)


@click.command(
    "sweep",
    cls=SectionedCommand,
    params=[
        *(flag for flag in COMMON_FLAGS if flag.name not in _EXCLUDED_NAMES),
        *_THRESHOLD_FLAGS,
        BEST_FLAG,
        *SCHEDULER_FLAGS,
    ],
)
def sweep_thresholds(thresholds: tuple[str, ...], **arguments: object) -> None:
    """Score an edge list at every threshold, and find the best.

    DATA has the truth, and --pred-data the scored pairs. --format csv or json prints every
    threshold at which the clusters change.

    \b
    dask-pairs sweep gold/ --truth entity --on id --pred-data pairs/ \\
        --pred-edges id_l,id_r --similarity probability
    """
    from dask_pairs.cli.score_runner import ScoreRunner

    values: ArgumentValues = dict.fromkeys(_EXCLUDED_NAMES) | arguments
    if values["pred_edges"] is None:
        raise click.UsageError("Name the id columns of the pairs, with --pred-edges LEFT,RIGHT.")
    runner = ScoreRunner(values, is_sweep=True)
    if thresholds:
        texts = ",".join(thresholds).split(",")
        try:
            runner.keywords["thresholds"] = [*map(float, texts)]
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--thresholds") from None
    with create_progress_reporter() as report_progress:
        curve = runner.compute_result(report_progress)
    runner.write_output(curve)

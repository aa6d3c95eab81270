"""The command line interface. Heavy modules are imported only when a command runs."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

import click

from dask_pairs import __version__
from dask_pairs.cli.error_handling import ErrorHandlingGroup

_COMMAND_REFERENCES = {
    "generate": "dask_pairs.cli.generate:generate_workload",
    "pairwise": "dask_pairs.cli.pairwise:score_pairwise",
    "score": "dask_pairs.cli.score:score_clustering",
    "scores": "dask_pairs.cli.show:list_scores",
    "show": "dask_pairs.cli.show:show_result",
    "submit": "dask_pairs.cli.submit:submit_group",
    "sweep": "dask_pairs.cli.sweep:sweep_thresholds",
}


class _LazyCommands(Mapping[str, click.Command]):
    """Imports the module of a command when its name is looked up."""

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMAND_REFERENCES)

    def __len__(self) -> int:
        return len(_COMMAND_REFERENCES)

    def __getitem__(self, name: str) -> click.Command:
        return resolve_name(_COMMAND_REFERENCES[name])


@click.group(
    cls=ErrorHandlingGroup,
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="dask-pairs %(version)s")
def main() -> None:
    """Score exactly how well two clusterings agree, even when they do not fit in memory."""

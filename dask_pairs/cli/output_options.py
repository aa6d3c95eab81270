"""The score and output flags of `score` and `show`."""

import sys
from dataclasses import dataclass

import click

from dask_pairs.agreement_matrix import Pairwise
from dask_pairs.cli.error_handling import format_flag
from dask_pairs.cli.flags import ArgumentValues
from dask_pairs.comparison import Comparison
from dask_pairs.curve import Curve
from dask_pairs.errors import InputError, import_extra
from dask_pairs.output.curve_view import CurveView
from dask_pairs.output.display_options import DisplayOptions
from dask_pairs.output.pairwise_view import PairwiseView
from dask_pairs.output.result_view import ResultView
from dask_pairs.output.view import View
from dask_pairs.result import Result
from dask_pairs.scores import ScoreSelection, select_scores
from dask_pairs.scores.requirements import parse_requirements
from dask_pairs.scores.vectorized import DEFAULT_BEST_SCORE, validate_best_score

type AnyResult = Result | Comparison | Curve | Pairwise

FAILED_REQUIREMENT_STATUS = 3
_SCORE_PARAMETERS = ("beta", "average_method", "log_base")


@dataclass(frozen=True)
class OutputSettings:
    """The scores to compute from a result, and the formats to write them in."""

    selection: ScoreSelection
    output_format: str
    report_path: str | None
    best_score: str | None
    requirements: tuple[str, ...]
    display: DisplayOptions

    @classmethod
    def from_arguments(cls, arguments: ArgumentValues) -> OutputSettings:
        """Validate the parsed flags. Raise InputError, or MissingExtraError for a missing extra."""
        parameters = {
            name: arguments[name] for name in _SCORE_PARAMETERS if arguments[name] is not None
        }
        requirements = tuple(arguments["require"] or ())
        other_scores = [requirement.score for requirement in parse_requirements(requirements)]
        if (best_score := arguments.get("best")) is not None:
            other_scores.append(validate_best_score(best_score))
        finite_value = arguments["finite_value"]
        selection = ScoreSelection(
            arguments["scores"] or None,
            arguments["force_finite"],
            0.0 if finite_value is None else finite_value,
            parameters,
            other_scores,
        )
        if not (scores := select_scores(selection.names)):
            raise InputError("--scores names no score. `dask-pairs scores` lists them.")
        selection.validate_parameters(scores)
        named_scores = other_scores + ([] if selection.includes_all else scores)
        if any(score.family == "matching" for score in named_scores):
            import_extra("scipy", "matching", "A matching score")
        # The clusters that only --report requires are not printed. `show` has no --explain.
        lists_clusters = arguments.get("explain", True) is not None
        display = DisplayOptions(arguments["verbose"], lists_clusters, format_flag)
        output_format, report_path = arguments["format"], arguments["report"]
        return cls(selection, output_format, report_path, best_score, requirements, display)

    def check_requirements(self, result: AnyResult) -> AnyResult:
        """Return `result` with the outcome of each `--require`."""
        if not self.requirements:
            return result
        if isinstance(result, Curve):
            raise InputError("--require applies to one clustering, but a curve has many.")
        return result.check_requirements(self.requirements, **self.selection.parameters)

    def has_failed_requirement(self, result: AnyResult) -> bool:
        """Whether a `--require` failed. Outcomes that a loaded file recorded do not count."""
        return bool(self.requirements) and not (
            isinstance(result, Curve) or result.meets_requirements
        )

    def exit_on_failed_requirement(self, result: AnyResult) -> None:
        if self.has_failed_requirement(result):
            click.echo("A requirement failed. The output lists each outcome.", err=True)
            sys.exit(FAILED_REQUIREMENT_STATUS)

    def write_output(self, result: AnyResult, result_path: str | None = None) -> None:
        """Print `result`, and write the report and `result_path` if they are set."""
        view = self._create_view(result)
        view.write_output(self.output_format, sys.stdout)
        # Only the file of a result or a comparison depends on the selected scores.
        if result_path is not None and isinstance(view, ResultView):
            view.write_result_file(result_path)
        if self.report_path is not None:
            from dask_pairs.output.html_report import write_report

            write_report(view, self.report_path)

    def _create_view(self, result: AnyResult) -> View:
        if isinstance(result, Curve):
            best_score = self.best_score or DEFAULT_BEST_SCORE
            return CurveView(result, self.selection, best_score, display=self.display)
        if self.best_score is not None:
            raise InputError("--best applies to a curve, which `dask-pairs sweep` saves.")
        if isinstance(result, Pairwise):
            return PairwiseView(result, self.selection, display=self.display)
        return ResultView(result, self.selection, display=self.display)

"""Validates and runs the job of `score`, `submit` and `sweep`, and writes its output."""

import os
from contextlib import nullcontext

from dask_pairs.cli.error_handling import format_flag
from dask_pairs.cli.flags import ArgumentValues
from dask_pairs.cli.job_arguments import parse_job_arguments
from dask_pairs.cli.output_options import AnyResult, OutputSettings
from dask_pairs.cli.output_paths import validate_output_paths
from dask_pairs.cli.progress import enable_verbose_logging
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.options import (
    DATASET_OPTIONS,
    LabelInput,
    ProgressCallback,
)
from dask_pairs.scores.estimation import NO_ESTIMATOR, has_estimator
from dask_pairs.scores.requirements import parse_requirements
from dask_pairs.scores.selection import ScoreSelection
from dask_pairs.scores.vectorized import select_curve_scores
from dask_pairs.storage.credentials import redact_credentials

_DEFAULT_REPORT_EXPLAIN = 10


class ScoreRunner:
    """One scoring job. The constructor raises InputError for errors that need no data to detect."""

    def __init__(self, arguments: ArgumentValues, is_sweep: bool = False) -> None:
        self.output_settings = OutputSettings.from_arguments(arguments)
        self.is_sweep = is_sweep
        self.is_verbose: bool = arguments["verbose"]
        self.result_path: str | None = arguments["output"]
        self.truth, self.preds, self.run_names, self.input_paths, self.keywords = (
            parse_job_arguments(arguments)
        )
        if arguments["report"] is not None and not (is_sweep or arguments["truth_sample"]):
            self.keywords.setdefault("explain", _DEFAULT_REPORT_EXPLAIN)
        self._validate_scores()
        paths_by_flag = {"--output": self.result_path, "--report": arguments["report"]}
        directories_by_flag = {
            format_flag(OptionName(name)): self.keywords[name]
            for name in DATASET_OPTIONS
            if name in self.keywords
        }
        validate_output_paths(paths_by_flag, self.input_paths, directories_by_flag)

    @property
    def candidates(self) -> dict[str, LabelInput]:
        """The predictions, by the name of their run or else by their own."""
        return dict(zip(self.run_names or self.preds, self.preds, strict=True))

    def validate_for_submission(self) -> None:
        """Raise InputError if the job would fail after it was queued, or would leak credentials."""
        from dask_pairs import api

        directories = map(self.keywords.get, (*DATASET_OPTIONS, "checkpoint"))
        for path in filter(None, [*self.input_paths, *directories]):
            if (redacted_url := redact_credentials(path)) != path:
                raise InputError(
                    f"The URL of {redacted_url} contains credentials, which would be written to "
                    "the job script. Put them in the environment or in a credentials file."
                )
        if (path := self.result_path) and os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"A job's --output must be a regular file, and {path} is not.")
        api.validate_inputs(self.truth, self.candidates, self.keywords)

    def compute_result(self, progress: ProgressCallback | None, **overrides: object) -> AnyResult:
        """Run the job, with `overrides` as additional keywords.

        The result is saved to `--output` immediately, so it is kept if a score fails.
        """
        from dask_pairs import api

        keywords = self.keywords.copy()
        keywords.update(overrides, progress=progress, whole_process=True)
        result: AnyResult
        with enable_verbose_logging() if self.is_verbose else nullcontext():
            if self.is_sweep:
                result = api.sweep(self.truth, self.preds[0], **keywords)
            elif self.run_names:
                result = api.compare(self.truth, self.candidates, **keywords)
            elif len(self.preds) > 1:
                result = api.compare(self.truth, self.preds, **keywords)
            else:
                result = api.evaluate(self.truth, self.preds[0], **keywords)
        if keywords.get("explain"):  # Its output may need the memory that the job has freed.
            from dask_pairs.deploy.system_memory import release_free_memory

            release_free_memory()
        result = self.output_settings.check_requirements(result)
        if self.result_path is not None:
            result.save(self.result_path)
        return result

    def write_output(self, result: AnyResult) -> None:
        """Print `result`, write the report, and update `--output` with the selected scores."""
        # `compute_result` saved the default scores. Only a regular file can be rewritten.
        has_custom_scores = self.output_settings.selection != ScoreSelection()
        should_rewrite = has_custom_scores and os.path.isfile(self.result_path or "")
        self.output_settings.write_output(result, self.result_path if should_rewrite else None)

    def _validate_scores(self) -> None:
        """Raise InputError for a selected or required score that this job cannot compute."""
        selection = self.output_settings.selection
        required_scores = [
            requirement.score
            for requirement in parse_requirements(self.output_settings.requirements)
        ]
        if self.is_sweep:
            select_curve_scores(selection)
        if "weight" in self.keywords:
            selection.validate_weighted()
            ScoreSelection([score.name for score in required_scores]).validate_weighted()
        for score in required_scores:
            if "truth_sample" in self.keywords and not has_estimator(score):
                raise InputError(f"--require names {score.name}. {NO_ESTIMATOR}")

"""Validates and applies the options `truth_sample`, `confidence` and `baseline`."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.intervals import DEFAULT_CONFIDENCE, Baseline, SampleDesign
from dask_pairs.model.options import Options, OutputOptions
from dask_pairs.model.result_data import ResultData

_TRUTH_SAMPLE = OptionName("truth_sample")


def get_sample_design(options: Options) -> SampleDesign | None:
    """Return the design for which the job computes intervals, or None if it computes none."""
    outputs = options.outputs
    if outputs.confidence is None and outputs.baseline is None:
        return outputs.truth_sample
    return outputs.truth_sample or "full"


def apply_interval_options[R: ResultData](
    results: Mapping[str, R], outputs: OutputOptions
) -> list[R]:
    """Return the candidates in `results` with the confidence level and the baseline attached."""
    confidence, baseline = float(outputs.confidence or DEFAULT_CONFIDENCE), None
    if outputs.baseline is not None:
        result = results[name := str(outputs.baseline)]
        assert result.intervals
        baseline = Baseline(name, result.summary, result.intervals.groups)
    updated_results = []
    for name, result in results.items():
        if intervals := result.intervals:
            is_baseline = baseline and baseline.name == name
            intervals = replace(
                intervals, confidence=confidence, baseline=None if is_baseline else baseline
            )
            result = replace(result, intervals=intervals)
        if result.sample:
            # A null or absent truth label means unsampled, and the table would give biased scores.
            rules = {
                rule: item_count
                for rule, item_count in result.rules.items()
                if rule not in ("truth_nulls", "pred_only")
            }
            rules["unsampled"] = result.sample.unsampled_item_count
            result = replace(result, rules=rules, table=None)
        updated_results.append(result)
    return updated_results


def validate_interval_options(
    options: Options, candidate_names: Collection[str], has_edges: bool
) -> None:
    """Raise InputError for an unknown `baseline`, or inputs that `truth_sample` excludes."""
    baseline, option = options.outputs.baseline, OptionName("baseline")
    if baseline is not None and len(candidate_names) < 2:
        raise InputError(t"{option} needs a comparison of two or more candidates.")
    if baseline is not None and str(baseline) not in candidate_names:
        raise InputError(
            t"{option} is {baseline!r}, but the candidates are "
            t"{', '.join(map(repr, candidate_names))}."
        )
    if options.outputs.truth_sample is None:
        return
    if has_edges:
        raise InputError(t"{_TRUTH_SAMPLE} needs a column of labels on each side, not edges.")
    if options.inputs.count is not None and options.inputs.on is not None:
        raise InputError(
            t"{OptionName('count')} with {_TRUTH_SAMPLE} needs both labels in one row, so it "
            t"cannot be combined with {OptionName('on')}."
        )

"""Converts the arguments of a public function to a validated `JobRequest`."""

from collections.abc import Mapping

from dask_pairs.engine.runner import JobRequest
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.edges import EdgeOptions, Edges, create_edge_job_options
from dask_pairs.model.interval_options import validate_interval_options
from dask_pairs.model.options import LabelInput, Options, RunDatasets


def create_request(
    truth: LabelInput,
    preds: Mapping[str, LabelInput],
    keywords: Mapping[str, object],
    sweep_thresholds: tuple[float, ...] | None = None,
) -> JobRequest:
    """Return the request. An unknown keyword raises TypeError, an invalid value InputError."""
    pred_edges = next((pred for pred in preds.values() if isinstance(pred, Edges)), None)
    if pred_edges is None and not isinstance(truth, Edges):
        options = Options.from_keywords(keywords)
        validate_interval_options(options, preds, has_edges=False)
        return JobRequest(truth, preds, options)
    if isinstance(keywords.get("pred_data"), RunDatasets):
        raise InputError("Runs in separate datasets take columns of labels, not edge lists.")
    if pred_edges and len(preds) > 1:
        raise InputError(
            "An edge list cannot be one of several candidates. Score each on its own, or use "
            "sweep to compare thresholds."
        )
    for name in ("weight", "keep") if pred_edges and isinstance(truth, Edges) else ():
        if keywords.get(name) is not None:
            raise InputError(t"{OptionName(name)} needs a dataset with a row for each item.")
    edges = EdgeOptions(truth if isinstance(truth, Edges) else None, pred_edges, sweep_thresholds)
    options = create_edge_job_options(edges, keywords)
    validate_interval_options(options, preds, has_edges=True)
    return JobRequest(truth, preds, options, edge_options=edges)

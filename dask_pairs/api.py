"""The public functions that run a job, such as `evaluate` and `compare`."""

__lazy_modules__ = ["dask_pairs.engine.dry_run"]

import os
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, combinations_with_replacement

from dask_pairs.agreement_matrix import Pairwise
from dask_pairs.comparison import Comparison
from dask_pairs.curve import Curve
from dask_pairs.engine.dry_run import describe_job, validate_job
from dask_pairs.engine.job import JobState
from dask_pairs.engine.request_builder import create_request
from dask_pairs.engine.result_builder import count_items, create_result, create_runs
from dask_pairs.engine.runner import run_job
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model import parameters
from dask_pairs.model.edges import Edges, convert_thresholds
from dask_pairs.model.interval_options import apply_interval_options
from dask_pairs.model.options import LabelInput, RunDatasets
from dask_pairs.model.pairwise_data import MAX_PAIRWISE_COLUMNS, complete_results
from dask_pairs.model.parameters import Candidates, expand_keywords, reject_options
from dask_pairs.model.plan_description import PlanDescription
from dask_pairs.model.result_data import Run
from dask_pairs.result import Result
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.table import Contingency


@expand_keywords(parameters.EvaluateParameters)
def evaluate(truth: LabelInput, pred: LabelInput, **keywords: object) -> Result:
    """Count the agreement of two clusterings of the same items.

    Parameters
    ----------
    truth, pred : array-like, str or Edges
        Label arrays of equal shape or, with `data`, the names of two columns or edge lists.
    {keywords}

    Returns
    -------
    Result
        The sufficient statistics, from which every score is computed.

    Raises
    ------
    InputError
        If the data or an option is invalid.
    LimitError
        If the job exceeds the memory limit, the scratch space or a documented limit.
    ClusterError
        If the scheduler or its workers cannot run the job.

    Notes
    -----
    Without `data`, `count`, `weight` and `by` are arrays, and `by_position` ignores pandas indexes.
    `scheduler` also accepts a `distributed.Client`. The noise and ignore options take a label or
    a list of labels. The rules apply in the order ignore, nulls, noise, unmatched, total_items.

    Examples
    --------
    >>> evaluate([0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 1, 2]).pairs
    Pairs(yy=2, yn=1, ny=2, nn=10)
    """
    return _compute_results(truth, {"pred": pred}, keywords)[0]


@expand_keywords(parameters.CompareParameters)
def compare(truth: LabelInput, preds: Candidates, **keywords: object) -> Comparison:
    """Evaluate several candidate clusterings against one truth, which is read once.

    Parameters
    ----------
    truth : array-like or str
        A label array or, with `data`, a column name.
    preds : list, dict, pandas.Index, pandas.DataFrame or str
        The candidates, as arrays or column names. A dict maps a name to each candidate, and each
        column of a DataFrame is one. With one column name, `pred_data` is a dict that maps a name
        to the dataset of each candidate.
    {keywords}

    Returns
    -------
    Comparison
        A mapping from candidate name to `Result`.

    Raises
    ------
    InputError, LimitError, ClusterError
        As in `evaluate`. InputError is also raised if `preds` is empty or has a duplicate name.

    Examples
    --------
    >>> compare([0, 0, 1], {"exact": [5, 5, 7], "merged": [5, 5, 5]})["merged"].pairs
    Pairs(yy=1, yn=0, ny=2, nn=0)
    """
    if isinstance(preds, str | int) and isinstance(runs := keywords.get("pred_data"), Mapping):
        preds, keywords["pred_data"] = dict.fromkeys(runs, preds), RunDatasets([*runs.values()])
    candidates = _name_candidates(preds, "preds")
    return Comparison(zip(candidates, _compute_results(truth, candidates, keywords), strict=True))


@expand_keywords(parameters.PairwiseParameters, parameters.PAIRWISE_EXCLUDED_OPTIONS)
def pairwise(columns: Candidates, **keywords: object) -> Pairwise:
    """Evaluate each of several clusterings against each other one, from one read.

    Parameters
    ----------
    columns : list, dict, pandas.Index or pandas.DataFrame
        From 2 to 50 clusterings, as for `preds` in `compare`.
    {keywords}

    Returns
    -------
    Pairwise
        The result of each pair. `pred_noise` and `pred_ignore` apply to every column.

    Raises
    ------
    InputError, LimitError, ClusterError
        As in `compare`.
    """
    start_time, clusterings = time.perf_counter(), _name_candidates(columns, "columns")
    names = tuple(clusterings)
    reject_options(keywords, parameters.PAIRWISE_EXCLUDED_OPTIONS, "pairwise")
    if not 2 <= len(names) <= MAX_PAIRWISE_COLUMNS:
        raise InputError(f"pairwise takes 2 to {MAX_PAIRWISE_COLUMNS} columns, not {len(names)}.")
    if any(isinstance(labels, Edges) for labels in clusterings.values()):
        raise InputError("pairwise takes columns of labels, not edge lists.")
    keywords |= {f"truth_{rule}": keywords.get(f"pred_{rule}") for rule in ("noise", "ignore")}
    # The diagonal follows from any other pair, unless that pair dropped items.
    drops_items = keywords.get("nulls") == "drop" or keywords["truth_ignore"] is not None
    combine = combinations_with_replacement if drops_items else combinations
    index_pairs = list(combine(range(len(names)), 2))
    request = create_request(clusterings.pop(names[0]), clusterings, keywords)
    job = run_job(request._replace(index_pairs=index_pairs))
    ((state, run),) = create_runs(job, keywords, start_time)
    results = {
        (truth, pred): _create_result(state, index, replace(run, truth=truth, pred=pred))
        for index, (truth, pred) in enumerate(combine(names, 2))
    }
    return Pairwise(names, complete_results(results))


@expand_keywords(parameters.ContingencyParameters, parameters.CONTINGENCY_EXCLUDED_OPTIONS)
def contingency(truth: LabelInput, pred: LabelInput, **keywords: object) -> Contingency:
    """Build the sparse contingency table of two clusterings in memory.

    Parameters
    ----------
    truth, pred : array-like or str
        Label arrays of equal shape or, with `data`, the names of two columns.
    {keywords}

    Returns
    -------
    Contingency
        The item count of each non-empty cell. Tables can be added.

    Raises
    ------
    InputError, LimitError, ClusterError
        As in `evaluate`. LimitError is also raised if the table exceeds the memory limit.

    Examples
    --------
    >>> (contingency([0, 0], [1, 1]) + contingency([0], [2])).evaluate().pairs
    Pairs(yy=1, yn=2, ny=0, nn=0)
    """
    reject_options(keywords, parameters.CONTINGENCY_EXCLUDED_OPTIONS, "contingency")
    request = create_request(truth, {"pred": pred}, keywords)._replace(table_only=True)
    table = _create_table(run_job(request).state, 0)
    assert table is not None
    return table


@expand_keywords(parameters.SweepParameters, parameters.SWEEP_EXCLUDED_OPTIONS)
def sweep(truth: LabelInput, pred: LabelInput, **keywords: object) -> Curve:
    """Score an edge list at every threshold at which its connected components change.

    Parameters
    ----------
    truth : str or Edges
        The column of `data` that has the true labels, or the true edges.
    pred : Edges
        The predicted edges, with `similarity` or `distance` and without `threshold`.
    {keywords}

    Returns
    -------
    Curve
        The exact pair counts, and the pair and B-cubed scores, at each threshold.

    Raises
    ------
    InputError, LimitError, ClusterError
        As in `evaluate`. LimitError is also raised if the items do not fit in the memory of one
        process, and names the `memory_limit` that they need.

    Examples
    --------
    >>> truth = {"id": [1, 2, 3], "entity": ["a", "a", "b"]}
    >>> pairs = {"l": [1, 2], "r": [2, 3], "p": [0.9, 0.4]}
    >>> sweep("entity", Edges("l", "r", "p"), data=truth, pred_data=pairs, on="id").best().threshold
    0.9
    """
    start_time, job_keywords = time.perf_counter(), keywords.copy()
    if not isinstance(pred, Edges) or pred.value_column is None:
        raise InputError(
            t"A sweep needs predicted edges with a {OptionName('similarity')} or "
            t"{OptionName('distance')} column."
        )
    if pred.threshold is not None:
        raise InputError(
            t"A sweep evaluates every {OptionName('threshold')}. Omit it, or list values as "
            t"{OptionName('thresholds')}."
        )
    reject_options(keywords, parameters.SWEEP_EXCLUDED_OPTIONS, "sweep")
    thresholds: tuple[float, ...] = ()
    if (user_thresholds := job_keywords.pop("thresholds", None)) is not None:
        keywords["thresholds"] = thresholds = convert_thresholds(user_thresholds)
    job = run_job(create_request(truth, {"pred": pred}, job_keywords, thresholds))
    ((state, run),) = create_runs(job, keywords, start_time)
    (columns, truth_pair_count), (item_count, rule_counts) = state.curve, count_items(state, 0)
    run = replace(run, pred=str(pred))
    return Curve(columns, item_count, truth_pair_count, pred.sign > 0, rule_counts, run)


def validate_inputs(
    truth: LabelInput, preds: Mapping[str, LabelInput], keywords: Mapping[str, object]
) -> None:
    """Raise InputError for an invalid option, path or column name, without running the job.

    Only metadata is read, and nothing is written.
    """
    validate_job(create_request(truth, preds, keywords))


def describe_plan(
    truth: LabelInput, preds: Mapping[str, LabelInput], keywords: Mapping[str, object]
) -> PlanDescription:
    """Return what the job would do, without counting. Raises what planning it would raise."""
    return describe_job(create_request(truth, preds, keywords))


def _name_candidates(candidates: Candidates, parameter: str) -> dict[str, LabelInput]:
    """Return `candidates` by name. Raises InputError if there is none or a name is repeated."""
    pandas, entries = sys.modules.get("pandas"), []
    if isinstance(candidates, Mapping) or (pandas and isinstance(candidates, pandas.DataFrame)):
        entries = [(str(name), labels) for name, labels in candidates.items()]
    elif isinstance(candidates, list | tuple | Iterator) or (
        pandas and isinstance(candidates, pandas.Index)
    ):
        entries = [(_get_candidate_name(*entry), entry[1]) for entry in enumerate(candidates)]
    if not entries:
        raise InputError(
            f"{parameter} must be a non-empty list of candidates, or a dict of them by name."
        )
    if len(dict(entries)) < len(entries):
        raise InputError("A candidate is listed twice. Candidate names must be unique.")
    return dict(entries)


def _get_candidate_name(index: int, pred: LabelInput) -> str:
    return (
        redact_credentials(str(pred)) if isinstance(pred, str | int | os.PathLike) else str(index)
    )


def _compute_results(
    truth: LabelInput, preds: Mapping[str, LabelInput], keywords: Mapping[str, object]
) -> list[Result]:
    start_time = time.perf_counter()
    request = create_request(truth, preds, keywords)
    results = [
        _create_result(state, index, replace(run, pred=pred.name))
        for state, run in create_runs(run_job(request), keywords, start_time)
        for index, pred in enumerate(state.job.preds)
    ]
    return apply_interval_options(dict(zip(preds, results, strict=True)), request.options.outputs)


def _create_result(state: JobState, candidate_index: int, run: Run) -> Result:
    return create_result(Result, state, candidate_index, run, _create_table(state, candidate_index))


def _create_table(state: JobState, candidate_index: int) -> Contingency | None:
    spec = state.job.tables[candidate_index]
    if state.cells is None:
        return None
    return Contingency(state.cells[candidate_index], label_types=(spec.truth, spec.pred))

"""Converts parsed flags to the arguments of a public function."""

from collections.abc import Sequence
from typing import NamedTuple

from dask_pairs.cli.flags import ArgumentValues
from dask_pairs.errors import InputError
from dask_pairs.model.edges import Edges
from dask_pairs.model.option_declaration import list_options
from dask_pairs.model.options import OPTION_GROUPS, LabelInput, RunDatasets
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.storage.discovery import is_array_path, is_zarr_path


class JobArguments(NamedTuple):
    truth: LabelInput
    preds: list[LabelInput]
    run_names: Sequence[str]
    """The name of each of `preds`, if they come from `--run`."""
    input_paths: list[str]
    keywords: ArgumentValues


def parse_job_arguments(arguments: ArgumentValues) -> JobArguments:
    """Raises InputError unless the flags identify a truth and at least one prediction."""
    run_paths, keywords = _parse_runs(arguments), extract_keywords(arguments)
    paths = [*arguments["data"], *arguments["pred_data"], *run_paths.values()]
    truth, preds = _extract_clusterings(arguments)
    has_columns = truth is not None and bool(preds)
    # With column names, a Zarr store is an AnnData table.
    if any(is_array_path(path) and not (has_columns and is_zarr_path(path)) for path in paths):
        if truth is not None or preds:
            raise InputError(
                "A volume (.npy, .zarr, TIFF or HDF5) has no columns, and is scored against other "
                "volumes. Omit --truth and --pred, as in: dask-pairs score truth.npy pred.npy"
            )
        if other_paths := [path for path in paths if not is_array_path(path)]:
            raise InputError(
                f"{redact_credentials(other_paths[0])} is not a supported volume. Convert it to "
                ".npy, .zarr, TIFF or HDF5 (.h5, .hdf5), for example with numpy.save."
            )
        if len(paths) < 2 or 1 < len(arguments["data"]) < len(paths):
            raise InputError(
                "Pass one true volume and then the predicted one, as in: "
                "dask-pairs score truth.npy pred.npy"
            )
        truth, *preds = paths
        for name in "data", "pred_data", "by_position":
            keywords.pop(name, None)
    elif not has_columns:
        raise InputError(
            "Name the two columns of labels, with --truth COL and --pred COL, or the id "
            "columns of an edge list, with --truth-edges or --pred-edges."
        )
    elif run_paths:
        keywords["pred_data"] = RunDatasets([[path] for path in run_paths.values()])
        preds *= len(run_paths)
    return JobArguments(truth, preds, list(run_paths), paths, keywords)


def _parse_runs(arguments: ArgumentValues) -> dict[str, str]:
    """Return the path of each `--run` by name. A path may contain "=", and a name may not."""
    paths: dict[str, str] = {}
    for text in arguments["run"] or ():
        name, _, path = text.partition("=")
        if not (name and path) or "://" in name:
            raise InputError(f"--run takes NAME=PATH, not {redact_credentials(text)!r}.")
        if name in paths:
            raise InputError(f"--run {name} is listed twice. Run names must be unique.")
        paths[name] = path
    if paths and (arguments["pred_data"] or len(arguments["pred"]) > 1):
        raise InputError(
            "--run replaces --pred-data, and takes one --pred: the column of each run."
        )
    return paths


def _extract_clusterings(arguments: ArgumentValues) -> tuple[LabelInput, list[LabelInput]]:
    """Return the truth and the candidates, as column names or `Edges`."""
    sides = {"pred": list(arguments["pred"] or ()), "truth": [arguments["truth"]]}
    # These describe the predicted edges if there are any, and else the true ones.
    filters = {name: arguments[name] for name in ("similarity", "distance", "threshold")}
    for side in sides:
        if (text := arguments[f"{side}_edges"]) is None:
            continue
        if arguments[side]:
            raise InputError(f"Pass either --{side} or --{side}-edges, not both.")
        if len(columns := text.split(",")) != 2:
            raise InputError(f"--{side}-edges takes two columns, as LEFT,RIGHT, not {text!r}.")
        sides[side], filters = [Edges(*columns, **filters)], {}
    if name := next((name for name, value in filters.items() if value is not None), None):
        raise InputError(f"--{name} needs an edge list: --pred-edges or --truth-edges.")
    return sides["truth"][0], sides["pred"]


def extract_keywords(arguments: ArgumentValues) -> ArgumentValues:
    """Return the options that the user passed. The others keep their declared defaults."""
    keywords: ArgumentValues = {}
    for option, _ in list_options(*OPTION_GROUPS):
        value = arguments.get(option.name)
        if isinstance(value, tuple | list):
            value = list(value) or None
        if value is not None and value is not False:
            keywords[option.name] = value
    if "null_values" in keywords:
        keywords["null_values"] = ",".join(keywords["null_values"]).split(",")
    return keywords

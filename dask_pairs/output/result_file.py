"""Reads and writes result files: the JSON output plus the data that reconstructs a result."""

import hashlib
import json
import os
import platform
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from dask_pairs.errors import InputError
from dask_pairs.model.curve_data import CurveColumns, CurveData
from dask_pairs.model.heat_map import HeatMap
from dask_pairs.model.intervals import Baseline, GroupSums, IntervalData, RatioSums
from dask_pairs.model.options import Path
from dask_pairs.model.pairwise_data import ColumnPair, PairwiseData
from dask_pairs.model.requirement_outcome import RequirementOutcome
from dask_pairs.model.result_data import ResultData, Run, add_worst_clusters
from dask_pairs.model.summary import Side, Summary
from dask_pairs.model.weighted_summary import (
    ItemWeights,
    WeightedPairs,
    WeightedSide,
    WeightedSummary,
    WeightedSums,
    get_item_weights,
)
from dask_pairs.output import json_format
from dask_pairs.output.json_format import Document, decode_histogram, decode_label, encode_histogram
from dask_pairs.output.scored_result import ScoredResult, ScoredResults, score_results
from dask_pairs.scores import ScoreSelection
from dask_pairs.storage.atomic_write import write_atomically

FORMAT = "dask-pairs result"
# Each file has the lowest version that can hold it, so that older releases open what they can.
MAX_FORMAT_VERSION = 2
_LIBRARIES = ("dask-pairs", "dask", "distributed", "numba", "numpy", "pyarrow")
_HINT = "Pass a JSON file that dask-pairs saved, not its input data or its printed output."
_CURVE_KEYS = (
    "threshold",
    "yy",
    "pred_pairs",
    "bcubed_precision",
    "bcubed_recall",
    "clusters",
    "largest",
)


def write_result_file(results: ScoredResults, path: Path) -> None:
    """Write `results` and a checksum to `path` atomically. Raises InputError on failure."""
    document = json_format.encode_results(results, _encode_saved_candidate)
    # A reader of version 1 would show biased or unweighted scores.
    is_version_2 = any(
        candidate.result.sample or candidate.result.weights for candidate in results.candidates
    )
    _write_document(document, MAX_FORMAT_VERSION if is_version_2 else 1, path)


def write_curve_file(curve: CurveData, path: Path) -> None:
    """As `write_result_file`. Each column is Base64, which is exact and fast for long curves."""
    document = json_format.encode_curve_metadata(curve)
    document["versions"] = dict(get_library_versions(curve.run))
    document["curve"] = {
        name: {"dtype": column.dtype.str, "base64": b64encode(column.tobytes()).decode()}
        for name, column in zip(_CURVE_KEYS, curve.columns, strict=True)
    }
    _write_document(document, MAX_FORMAT_VERSION, path)


def write_pairwise_file(pairwise: PairwiseData[ResultData], path: Path) -> None:
    """As `write_result_file`, for the complete matrix of results, without heat maps."""
    pairs = pairwise.list_pairs(include_diagonal=True)
    results = {str(pair): replace(pairwise.results[pair], table=None) for pair in pairs}
    entries = [*map(_encode_saved_candidate, score_results(results, ScoreSelection()).candidates)]
    _write_document({"columns": pairwise.columns, "pairwise": entries}, MAX_FORMAT_VERSION, path)


def _write_document(document: Document, version: int, path: Path) -> None:
    document = {"format": FORMAT, "format_version": version, **document}
    document["sha256"] = _compute_checksum(document)
    write_atomically(path, json_format.format_json(document))


def read_result_file[R: ResultData, C: CurveData, P](
    path: Path,
    result_type: type[R],
    curve_type: type[C],
    pairwise_type: Callable[[tuple[str, ...], dict[ColumnPair, R]], P],
) -> R | dict[str, R] | C | P:
    """Return the object in `path`, or for a comparison one result per candidate.

    Raises InputError if the file is unreadable, corrupt, of a newer version or not a result file.
    """
    file_name = os.fspath(path)
    document = _parse_file(file_name)
    version = document.get("format_version")
    if isinstance(version, int) and version > MAX_FORMAT_VERSION:
        raise InputError(
            f"{file_name} has format version {version}, which is newer than this dask-pairs reads "
            f"({MAX_FORMAT_VERSION}). Upgrade dask-pairs."
        )
    if document.pop("sha256", None) != _compute_checksum(document):
        raise _create_corruption_error(file_name, "its checksum does not match")
    if "curve" in document:
        return _decode_curve(document, curve_type)
    if "pairwise" in document:
        results = (_decode_candidate(encoded, result_type) for encoded in document["pairwise"])
        results_by_pair = {(result.run.truth, result.run.pred): result for result in results}
        return pairwise_type(tuple(document["columns"]), results_by_pair)
    if (candidates := document.get("candidates")) is None:
        return _decode_candidate(document, result_type)
    return {name: _decode_candidate(encoded, result_type) for name, encoded in candidates.items()}


def get_library_versions(run: Run) -> Mapping[str, str]:
    """Return the versions recorded in a loaded `run`, or else the installed versions."""
    return run.versions or _get_installed_versions()


@cache
def _get_installed_versions() -> Mapping[str, str]:
    from importlib.metadata import PackageNotFoundError, version

    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            versions[library] = "unknown"
    return versions


def _encode_saved_candidate(candidate: ScoredResult) -> Document:
    document, result = json_format.encode_candidate(candidate), candidate.result
    document["versions"] = dict(get_library_versions(result.run))
    document["summary"] = _encode_summary(result.summary)
    if result.intervals:
        document["intervals"] = _encode_interval_data(result.intervals)
    document["heat_map"] = result.heat_map and {
        "truth": json_format.encode_overlaps(result.heat_map.truth),
        "pred": json_format.encode_overlaps(result.heat_map.pred),
        "counts": result.heat_map.counts,
    }
    if (explained_result := add_worst_clusters(result)) != result:
        document["worst_clusters"] = [
            [*map(json_format.encode_wrong_cluster, clusters)]
            for clusters in (explained_result.splits, explained_result.merges)
        ]
    for encoded_slice, slice_result in zip(document["slices"], result.slices.values(), strict=True):
        encoded_slice["summary"] = _encode_summary(slice_result.summary)
    return document


def _encode_summary(summary: Summary) -> Document:
    document: Document = {"cells": encode_histogram(summary.cells)}
    for name, side in ("truth", summary.truth), ("pred", summary.pred):
        sizes, squares = encode_histogram(side.sizes), encode_histogram(side.squares)
        document[name] = {"sizes": sizes, "squares": squares, "maxima": side.maxima}
    if weights := get_item_weights(summary):
        document["weights"] = json_format.encode_weights(weights) | {"sums": weights.sums}
    return document | {"exact": summary.exact}


def _encode_interval_data(interval_data: IntervalData) -> Document:
    def encode_groups(groups: GroupSums) -> Document:
        return {str(index): list(sums) for index, sums in groups.items()}

    baseline = interval_data.baseline and {
        "name": interval_data.baseline.name,
        "summary": _encode_summary(interval_data.baseline.summary),
        "groups": encode_groups(interval_data.baseline.groups),
    }
    return {
        "design": interval_data.design,
        "groups": encode_groups(interval_data.groups),
        "unsampled_items": interval_data.unsampled_item_count,
        "unsampled_cells": interval_data.unsampled_cell_count,
        "confidence": interval_data.confidence,
        "baseline": baseline,
    }


def _decode_interval_data(encoded: Document) -> IntervalData:
    def decode_groups(parent: Document) -> GroupSums:
        return {int(index): RatioSums(*sums) for index, sums in parent["groups"].items()}

    if baseline := encoded["baseline"]:
        summary = _decode_summary(baseline["summary"])
        baseline = Baseline(baseline["name"], summary, decode_groups(baseline))
    counts = encoded["unsampled_items"], encoded["unsampled_cells"]
    return IntervalData(
        encoded["design"], decode_groups(encoded), *counts, encoded["confidence"], baseline
    )


def _compute_checksum(document: Document) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _parse_file(file_name: str) -> Document:
    try:
        with open(file_name, "rb") as stream:
            prefix = stream.read(4096)
            has_format_marker = FORMAT.encode() in prefix
            # Without the marker this may be a large data file, so limit the read to 64 MiB.
            content = prefix + stream.read(-1 if has_format_marker else 2**26)
    except OSError as error:
        raise InputError(f"Cannot read {file_name}: {error.strerror}. {_HINT}") from error
    try:
        document = json.loads(content)
    except ValueError, RecursionError:
        if has_format_marker:
            raise _create_corruption_error(file_name, "it is not valid JSON") from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{file_name} is not a saved dask-pairs result. {_HINT}")
    return document


def _create_corruption_error(file_name: str, reason: str) -> InputError:
    return InputError(
        f"{file_name} is corrupt or was edited: {reason}. "
        "Restore it from a copy, or score the data again."
    )


def _decode_curve[C: CurveData](document: Document, curve_type: type[C]) -> C:
    encoded = map(document["curve"].get, _CURVE_KEYS)
    columns = (np.frombuffer(b64decode(column["base64"]), column["dtype"]) for column in encoded)
    fields = {key: document[key] for key in ("n", "truth_pairs", "is_distance", "rules")}
    return curve_type(CurveColumns(*columns), run=_decode_run(document), **fields)


def _decode_run(document: Document) -> Run:
    # A key that an older file lacks, such as resumed_tasks, takes the default of its field.
    keys = (*json_format.RUN_KEYS, "options", "versions")
    fields = {key: document[key] for key in keys if key in document}
    fields["inputs"] = tuple(fields["inputs"])
    return Run(**fields)


def _decode_candidate[R: ResultData](document: Document, result_type: type[R]) -> R:
    run = _decode_run(document)

    def decode_result(encoded: Document) -> R:
        summary, rules = _decode_summary(encoded["summary"]), encoded.get("rules", {})
        splits = tuple(map(json_format.decode_wrong_cluster, encoded["splits"]))
        merges = tuple(map(json_format.decode_wrong_cluster, encoded["merges"]))
        entries = encoded.get("slices", ())
        slices = {decode_label(entry["label"]): decode_result(entry) for entry in entries}
        heat_map = _decode_heat_map(encoded["heat_map"]) if encoded.get("heat_map") else None
        intervals = _decode_interval_data(encoded["intervals"]) if "intervals" in encoded else None
        fields = summary, run, rules, splits, merges, slices
        return result_type(*fields, saved_heat_map=heat_map, intervals=intervals)

    outcomes = (RequirementOutcome(**entry) for entry in document.get("requirements", ()))
    worst_clusters = tuple(
        tuple(map(json_format.decode_wrong_cluster, clusters))
        for clusters in document.get("worst_clusters", ((), ()))
    )
    result = decode_result(document)
    return replace(result, requirements=tuple(outcomes), saved_worst_clusters=worst_clusters)


def _decode_heat_map(encoded: Document) -> HeatMap:
    truth, pred = map(json_format.decode_overlaps, (encoded["truth"], encoded["pred"]))
    return HeatMap(truth, pred, tuple(map(tuple, encoded["counts"])))


def _decode_summary(encoded: Document) -> Summary:
    truth, pred = (
        Side(decode_histogram(side["sizes"]), decode_histogram(side["squares"]), side["maxima"])
        for side in (encoded["truth"], encoded["pred"])
    )
    summary = Summary(decode_histogram(encoded["cells"]), truth, pred, encoded["exact"])
    if "weights" in encoded:
        return WeightedSummary.from_summary(summary, _decode_weights(encoded["weights"]))
    return summary


def _decode_weights(encoded: Document) -> ItemWeights:
    sums = None
    if encoded["sums"]:
        fraction_bits, total, pairs, cell_entropy, truth, pred = encoded["sums"]
        sides = WeightedSide(*truth), WeightedSide(*pred)
        sums = WeightedSums(fraction_bits, total, tuple(pairs), cell_entropy, *sides)
    return ItemWeights(encoded["column"], encoded["total"], WeightedPairs(**encoded["pairs"]), sums)

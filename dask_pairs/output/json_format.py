"""The JSON document of a result. Its keys are a stable format, so each is named explicitly."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

from dask_pairs.model.curve_data import CurveData
from dask_pairs.model.explanation import Overlap, WrongCluster
from dask_pairs.model.labels import SINGLETON, Label
from dask_pairs.model.requirement_outcome import RequirementOutcome
from dask_pairs.model.result_data import ClusterStatistics, ResultData, Run
from dask_pairs.model.summary import Histogram
from dask_pairs.model.weighted_summary import ItemWeights
from dask_pairs.output.scored_result import ScoredResult, ScoredResults
from dask_pairs.scores import Score

type Document = dict[str, Any]

# The serialized fields of `Run` and `Score`, in output order.
_INPUT_KEYS = ("truth", "pred", "inputs", "files", "rows")
_EXECUTION_KEYS = ("route", "spilled_bytes", "scheduler", "threads", "seconds", "resumed_tasks")
RUN_KEYS = (*_INPUT_KEYS, *_EXECUTION_KEYS, "name", "started_at")
_SCORE_TEXT_KEYS = ("name", "family", "title", "formula", "meaning", "prefer")


def encode_candidate(candidate: ScoredResult) -> Document:
    """Return the JSON object of one result, with its run metadata, rule counts and slices."""
    return {
        **_encode_scored_result(candidate),
        **_encode_intervals(candidate),
        **encode_run(candidate.result.run),
        "rules": dict(candidate.result.rules),
        "requirements": [*map(encode_requirement, candidate.result.requirements)],
        "slices": [
            {"label": encode_label(scored_slice.label), **_encode_scored_result(scored_slice)}
            for scored_slice in candidate.slices
        ],
    }


def encode_results(
    results: ScoredResults, encode: Callable[[ScoredResult], Document] = encode_candidate
) -> Document:
    """Return the JSON object of a result or comparison, applying `encode` to each candidate."""
    if not results.is_comparison:
        return encode(results.candidates[0])
    return {"candidates": {candidate.label: encode(candidate) for candidate in results.candidates}}


def format_json(document: Document) -> str:
    text = json.dumps(document, indent=2, allow_nan=False)
    text += "\n"  # In place, since the text of many explained slices exceeds 100 MB.
    return text


def encode_score_metadata(score: Score) -> Document:
    """Return the entry of `score` in the output of `dask-pairs scores`."""
    return {
        **{key: getattr(score, key) for key in _SCORE_TEXT_KEYS},
        "aliases": list(score.aliases),
        "undefined": score.undefined,
        "low": _encode_number(score.low),
        "high": _encode_number(score.high),
        "higher_is_better": score.higher_is_better,
        "symmetric": score.symmetric,
        "default": score.default,
        "parameters": list(score.parameters),
    }


def encode_pairs[T](pairs: Iterable[T]) -> dict[str, T]:
    return dict(zip(("yy", "yn", "ny", "nn"), pairs, strict=True))


def encode_weights(weights: ItemWeights) -> Document:
    return {"column": weights.column, "total": weights.total, "pairs": encode_pairs(weights.pairs)}


def encode_requirement(outcome: RequirementOutcome) -> Document:
    return {key: getattr(outcome, key) for key in ("expression", "passed", "value", "reason")}


def encode_settings(result: ResultData) -> Document:
    """Return the settings that qualify the scores of `result`, without those that are unset."""
    interval_data = result.intervals
    settings = {
        "scope": "matched items only" if result.omits_unmatched_items else None,
        "truth_sample": result.sample and result.sample.design,
        "confidence": interval_data and interval_data.confidence,
        "baseline": interval_data and interval_data.baseline and interval_data.baseline.name,
    }
    return {key: value for key, value in settings.items() if value is not None}


def encode_label(label: Label) -> int | str | Document | None:
    if isinstance(label, bytes):
        return {"hex": label.hex()}
    return {"singleton": True} if label is SINGLETON else label


def decode_label(encoded_label: int | str | Document | None) -> Label:
    if not isinstance(encoded_label, dict):
        return encoded_label
    return SINGLETON if "singleton" in encoded_label else bytes.fromhex(encoded_label["hex"])


def encode_overlaps(overlaps: Iterable[Overlap]) -> list[Document]:
    return [{"label": encode_label(label), "size": size} for label, size in overlaps]


def decode_overlaps(documents: Iterable[Document]) -> tuple[Overlap, ...]:
    return tuple(Overlap(decode_label(overlap["label"]), overlap["size"]) for overlap in documents)


def encode_wrong_cluster(cluster: WrongCluster) -> Document:
    return {
        "label": encode_label(cluster.label),
        "size": cluster.size,
        "parts": cluster.parts,
        "wrong_pairs": cluster.wrong_pairs,
        "largest_parts": encode_overlaps(cluster.largest_parts),
    }


def decode_wrong_cluster(document: Document) -> WrongCluster:
    label, overlaps = decode_label(document["label"]), decode_overlaps(document["largest_parts"])
    return WrongCluster(
        label, document["size"], document["parts"], document["wrong_pairs"], overlaps
    )


def encode_histogram(histogram: Histogram) -> dict[str, int]:
    return {str(size): value for size, value in sorted(histogram.items())}


def decode_histogram(document: Document) -> dict[int, int]:
    return {int(size): value for size, value in document.items()}


def _encode_number(value: float) -> float | None:
    """Replace NaN and infinity, which JSON cannot represent, with null."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encode_intervals(scored_result: ScoredResult) -> Document:
    document = encode_settings(scored_result.result)
    for key, setting, estimates in (
        ("estimates", "confidence", scored_result.estimates),
        ("differences", "baseline", scored_result.differences),
    ):
        if setting in document:
            document[key] = {
                name: dict(
                    zip(("value", "low", "high"), map(_encode_number, estimate), strict=True)
                )
                for name, estimate in estimates.items()
            }
    return document


def _encode_scored_result(scored_result: ScoredResult) -> Document:
    result, scores = scored_result.result, scored_result.scores
    truth, pred = result.truth_clusters, result.pred_clusters
    return {
        "n": result.n,
        "pairs": encode_pairs(result.pairs),
        **({"weights": encode_weights(result.weights)} if result.weights else {}),
        "clusters": {"truth": truth.number, "pred": pred.number},
        "cells": result.cells,
        "scores": {name: _encode_number(value) for name, value in scores.values.items()},
        "undefined": list(scores.undefined),
        "not_computed": dict(scores.not_computed),
        "units": dict(scores.units),
        "cluster_statistics": {"truth": _encode_clusters(truth), "pred": _encode_clusters(pred)},
        "splits": [encode_wrong_cluster(cluster) for cluster in result.splits],
        "merges": [encode_wrong_cluster(cluster) for cluster in result.merges],
    }


def _encode_clusters(statistics: ClusterStatistics) -> Document:
    return {
        "number": statistics.number,
        "singletons": statistics.singletons,
        "largest": statistics.largest,
        "sizes": encode_histogram(statistics.sizes),
    }


def encode_run(run: Run) -> Document:
    # Option values that JSON cannot represent become strings, so that the output cannot fail.
    options = json.loads(json.dumps(dict(run.options), default=repr), parse_constant=str)
    document = {key: getattr(run, key) for key in RUN_KEYS}
    return document | {"inputs": list(run.inputs), "options": options}


def encode_curve_metadata(curve: CurveData) -> Document:
    return {
        "n": curve.n,
        "truth_pairs": curve.truth_pairs,
        "is_distance": curve.is_distance,
        **encode_run(curve.run),
        "rules": dict(curve.rules),
    }

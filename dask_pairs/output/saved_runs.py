"""Combines results from several files into the candidates of one comparison."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from dask_pairs.errors import InputError
from dask_pairs.model.options import Path
from dask_pairs.model.result_data import ResultData


def combine_saved_results[R: ResultData](
    files: Sequence[tuple[Path, object]], result_type: type[R]
) -> dict[str, R]:
    """Return the results of `files`, which are paths with their loaded contents, by name.

    Raises InputError for a repeated path, another type of file or different truth statistics.
    """
    entries: list[tuple[str, str, R]] = []
    for path, contents in files:
        file_name = os.fspath(path)
        if isinstance(contents, result_type):
            stem = os.path.splitext(os.path.basename(file_name))[0]
            entries.append((contents.run.name or stem, file_name, contents))
        elif isinstance(contents, Mapping):
            entries += (
                (name, f"{file_name}:{name}", candidate_result)
                for name, candidate_result in contents.items()
            )
        else:
            raise InputError(
                f"{file_name} contains a {type(contents).__name__}, which cannot be compared with "
                "other files. Open it on its own."
            )
    name_counts, results = Counter(name for name, _, _ in entries), dict[str, R]()
    for name, location, result in entries:
        _validate_same_truth(*entries[0][1:], location, result)
        if (key := name if name_counts[name] == 1 else location) in results:
            raise InputError(f"{key} is listed twice. Candidate names must be unique.")
        results[key] = result
    return results


def _validate_same_truth(
    first_location: str, first_result: ResultData, location: str, result: ResultData
) -> None:
    first_text, text = _describe_truth(first_result), _describe_truth(result)
    if first_text == text:
        if first_result.summary.truth.sizes != result.summary.truth.sizes:
            text = "other cluster sizes"
        elif not np.allclose(_list_weight_sums(first_result), _list_weight_sums(result), 1e-9, 0):
            text = "other weights"
        else:
            return
    raise InputError(
        f"The truth statistics differ, so the scores are not comparable: {first_location} has "
        f"{first_text}, and {location} has {text}. Score both against the same truth, "
        "with the same weights and with rules that keep the same items."
    )


def _list_weight_sums(result: ResultData) -> list[float]:
    """Return the weights of all pairs and of the true pairs, which no prediction changes."""
    return [sum(weights.pairs), sum(weights.pairs[:2])] if (weights := result.weights) else []


def _describe_truth(result: ResultData) -> str:
    design = result.run.options.get("truth_sample")
    suffix = f" (truth_sample={design!r})" if design else ""
    if weights := result.weights:
        suffix += f", weighted by {weights.column!r} with a total weight of {weights.total!r}"
    return f"{result.n:,} items in {result.truth_clusters.number:,} clusters{suffix}"

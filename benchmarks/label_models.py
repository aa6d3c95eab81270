"""Label distributions that only the benchmark uses. `datasets` describes each one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.closed_form import PRED_CLUSTER_SIZE, TRUTH_CLUSTER_SIZE
from dask_pairs.workloads.item_random import ItemBatch, permute_bits
from dask_pairs.workloads.models import (
    Columns,
    add_local_errors,
    add_uniform_errors,
    convert_to_decimal_strings,
    convert_to_int32,
    convert_to_random_ids,
    generate_banded_errors,
    generate_few_clusters,
    generate_many_clusters,
    map_labels,
)

_SOURCE_NAMES = ("customers", "orders", "newsletter", "support_tickets")
NOISE_LABEL = -1
CANDIDATE_COLUMNS = ("pred", *(f"pred{number}" for number in range(2, 9)))
SLICE_COLUMN = "slice"


def convert_to_uuids(labels: np.ndarray) -> pa.Array:
    high_bits = permute_bits(labels + 1)
    octets = np.stack([high_bits, permute_bits(high_bits)], axis=1).tobytes()
    digits = np.frombuffer(octets.hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).tobytes()
    uuids = pa.Array.from_buffers(pa.binary(36), len(labels), [None, pa.py_buffer(text)])
    return uuids.cast(pa.string())


def convert_to_urls(labels: np.ndarray) -> pa.Array:
    """Map `labels` injectively to URLs of about 55 bytes with a common prefix."""
    sections = convert_to_decimal_strings(labels % 997)
    page_ids = convert_to_decimal_strings(permute_bits(labels + 1, 40))
    return pc.binary_join_element_wise(
        "https://example.org/catalog", sections, "items", page_ids, "/"
    )


def convert_to_short_strings(labels: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("c", convert_to_decimal_strings(labels), "")


def compute_zipf_ranks(quantiles: np.ndarray, cluster_count: int) -> np.ndarray:
    """Map `quantiles` to log-uniform labels: the size of cluster k is proportional to 1/k."""
    return ((cluster_count + 1) ** quantiles).astype(np.int64) - 1


def _draw_zipf_labels(items: ItemBatch) -> np.ndarray:
    return compute_zipf_ranks(items.draw_uniform("truth"), items.cluster_count)


def _compute_sorted_labels(items: ItemBatch) -> np.ndarray:
    return items.indices // -(-items.total_row_count // items.cluster_count)


def _pair_with_uniform_errors(items: ItemBatch, truth: np.ndarray) -> Columns:
    return map_labels({"truth": truth, "pred": add_uniform_errors(items, truth)}, convert_to_int32)


def _pair_with_local_errors(items: ItemBatch, truth: np.ndarray) -> Columns:
    return {"truth": truth, "pred": add_local_errors(items, truth)}


def generate_dense_ids(items: ItemBatch) -> Columns:
    return _pair_with_local_errors(items, items.draw_integers("truth", items.cluster_count))


def generate_heavy_key(items: ItemBatch) -> Columns:
    columns = generate_dense_ids(items)
    has_heavy_key = items.draw_uniform("giant") < 0.5
    truth = np.where(has_heavy_key, items.cluster_count, columns["truth"])
    pred = np.where(has_heavy_key, 2 * items.cluster_count + items.indices, columns["pred"])
    return map_labels({"truth": truth, "pred": pred}, convert_to_random_ids)


def generate_singletons(items: ItemBatch) -> Columns:
    return {side: items.draw_unique_ids(side).view(np.int64) for side in ("truth", "pred")}


def generate_mostly_singletons(items: ItemBatch) -> Columns:
    is_singleton = items.draw_uniform("singleton") < 0.85
    unique_labels = 2 * items.cluster_count + items.indices
    return {
        side: convert_to_random_ids(np.where(is_singleton, unique_labels, labels))
        for side, labels in generate_dense_ids(items).items()
    }


def generate_many_zipf(items: ItemBatch) -> Columns:
    columns = _pair_with_local_errors(items, _draw_zipf_labels(items))
    return map_labels(columns, convert_to_random_ids)


def generate_zipf_halves(items: ItemBatch) -> Columns:
    generator = np.random.default_rng([items.seed, items.indices[0]])
    truth = generator.zipf(1.3, len(items.indices))
    return {"truth": truth, "pred": truth // 2}


def generate_many_sorted(items: ItemBatch) -> Columns:
    return _pair_with_local_errors(items, _compute_sorted_labels(items))


def generate_strided_ids(items: ItemBatch) -> Columns:
    return map_labels(generate_dense_ids(items), lambda labels: labels << 32)


def generate_few_zipf(items: ItemBatch) -> Columns:
    return _pair_with_uniform_errors(items, _draw_zipf_labels(items))


def generate_few_sorted(items: ItemBatch) -> Columns:
    return _pair_with_uniform_errors(items, _compute_sorted_labels(items))


def generate_few_random_ids(items: ItemBatch) -> Columns:
    return map_labels(generate_few_clusters(items), convert_to_random_ids)


def generate_int64_labels(items: ItemBatch) -> Columns:
    return map_labels(generate_few_clusters(items), lambda labels: labels.astype(np.int64))


def generate_float_labels(items: ItemBatch) -> Columns:
    return map_labels(generate_few_clusters(items), lambda labels: labels.astype(np.float64))


def generate_banded_uuids(items: ItemBatch) -> Columns:
    return map_labels(generate_banded_errors(items), convert_to_uuids)


def generate_many_uuids(items: ItemBatch) -> Columns:
    return map_labels(generate_dense_ids(items), convert_to_uuids)


def generate_many_urls(items: ItemBatch) -> Columns:
    return map_labels(generate_dense_ids(items), convert_to_urls)


def generate_nulls_and_noise(items: ItemBatch) -> Columns:
    columns = generate_few_clusters(items)
    return {
        "truth": pa.array(columns["truth"], mask=items.draw_uniform("null") < 0.05),
        "pred": np.where(items.draw_uniform("noise") < 0.1, NOISE_LABEL, columns["pred"]),
    }


def generate_candidates(items: ItemBatch) -> Columns:
    truth = items.draw_integers("truth", items.cluster_count)
    candidates = {name: add_uniform_errors(items, truth, name) for name in CANDIDATE_COLUMNS}
    return map_labels({"truth": truth, **candidates}, convert_to_int32)


def generate_many_candidates(items: ItemBatch) -> Columns:
    """Return 8 clusterings, each with its own errors of the `many` workload."""
    truth, cluster_count = items.draw_integers("truth", items.cluster_count), items.cluster_count
    columns = {}
    for name in CANDIDATE_COLUMNS:
        error_draw = items.draw_uniform(f"{name} errs")
        new_labels = cluster_count + items.draw_integers(name, cluster_count)
        wrong_labels = np.where(error_draw < 0.95, (truth + 1) % cluster_count, new_labels)
        columns[name] = np.where(error_draw < 0.9, truth, wrong_labels)
    return map_labels(columns, convert_to_random_ids)


def generate_slices(items: ItemBatch, slice_count: int = 10) -> Columns:
    slice_labels = convert_to_int32(items.draw_integers(SLICE_COLUMN, slice_count))
    return {**generate_few_clusters(items), SLICE_COLUMN: slice_labels}


def generate_1000_slices(items: ItemBatch) -> Columns:
    return generate_slices(items, 1000)


def generate_residues(items: ItemBatch) -> Columns:
    return {"truth": items.indices % 8000, "pred": items.indices % 7000}


def generate_distinct_sizes(items: ItemBatch) -> Columns:
    truth = items.indices // 2
    return {"truth": truth, "pred": (items.indices + 1) // 2, "count": 10 * (truth + 1)}


def generate_quotients(items: ItemBatch) -> Columns:
    indices = items.permute_indices("order").indices
    columns = {"truth": indices // TRUTH_CLUSTER_SIZE, "pred": indices // PRED_CLUSTER_SIZE}
    return map_labels(columns, convert_to_random_ids)


def generate_composite_ids(items: ItemBatch) -> Columns:
    """Return the labels of `many`, with ids that are unique only within their source table."""
    numbers, source_indices = np.divmod(items.indices, len(_SOURCE_NAMES))
    sources = pa.array(_SOURCE_NAMES).take(source_indices)
    return {"source": sources, "id": numbers, **generate_many_clusters(items)}

"""The label distributions of the workloads. `catalog` describes each one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_pairs.errors import InputError, OptionName
from dask_pairs.workloads.item_random import ItemBatch, permute_bits

type Column = np.ndarray | pa.Array
type Columns = dict[str, Column]
type LabelModel = Callable[[ItemBatch], Columns]

_ERROR_BAND_WIDTH = 20
_BLOCK_EDGE_LENGTH = 16
_PREDICTION_OFFSETS = (3, 5, 7)


def map_labels(columns: Columns, convert: Callable[[np.ndarray], Column]) -> Columns:
    """Apply the injective function `convert` to each of `columns`."""
    return {name: convert(labels) for name, labels in columns.items()}


def convert_to_random_ids(labels: np.ndarray) -> np.ndarray:
    """Map `labels` injectively to pseudorandom int64 values."""
    return permute_bits(labels + 1).view(np.int64)


def convert_to_decimal_strings(labels: np.ndarray) -> pa.Array:
    return pa.array(labels).cast(pa.string())


def convert_to_int32(labels: np.ndarray) -> np.ndarray:
    """Cast `labels` to int32. Raises InputError if a label overflows."""
    if labels.max() >= 2**31:
        raise InputError(
            t"Label {labels.max():,} overflows this workload's int32 columns. "
            t"Set {OptionName('clusters')} to at most {2**31:,}."
        )
    return labels.astype(np.int32)


def add_uniform_errors(items: ItemBatch, truth: np.ndarray, stream: str = "pred") -> np.ndarray:
    """Return `truth` with 20% of its labels redrawn uniformly from the random `stream`."""
    random_labels = items.draw_integers(stream, items.cluster_count)
    return np.where(items.draw_uniform(f"{stream} errs") < 0.8, truth, random_labels)


def add_local_errors(items: ItemBatch, truth: np.ndarray) -> np.ndarray:
    """Return `truth` with 5% of its items in the next cluster and 5% in new clusters."""
    error_draw, next_labels = items.draw_uniform("pred errs"), (truth + 1) % items.cluster_count
    new_labels = items.cluster_count + items.draw_integers("pred", items.cluster_count)
    return np.where(error_draw < 0.9, truth, np.where(error_draw < 0.95, next_labels, new_labels))


def generate_few_clusters(items: ItemBatch) -> Columns:
    truth = items.draw_integers("truth", items.cluster_count)
    return map_labels({"truth": truth, "pred": add_uniform_errors(items, truth)}, convert_to_int32)


def generate_string_labels(items: ItemBatch) -> Columns:
    def format_labels(labels: np.ndarray) -> pa.Array:
        digits = pc.ascii_lpad(convert_to_decimal_strings(labels), 12, "0")
        return pc.binary_join_element_wise("cluster", digits, "-")

    return map_labels(generate_few_clusters(items), format_labels)


def generate_banded_errors(items: ItemBatch) -> Columns:
    truth = items.draw_integers("truth", items.cluster_count)
    shifted_labels = (
        truth + 1 + items.draw_integers("pred", _ERROR_BAND_WIDTH)
    ) % items.cluster_count
    pred = np.where(items.draw_uniform("pred errs") < 0.8, truth, shifted_labels)
    return map_labels({"truth": truth, "pred": pred}, convert_to_int32)


def generate_many_clusters(items: ItemBatch) -> Columns:
    truth = items.draw_integers("truth", items.cluster_count)
    pred = add_local_errors(items, truth)
    return map_labels({"truth": truth, "pred": pred}, convert_to_random_ids)


def generate_decimal_labels(items: ItemBatch) -> Columns:
    return map_labels(generate_many_clusters(items), convert_to_decimal_strings)


def compute_edge_length(voxel_count: int) -> int:
    """Return the edge length of the cube whose volume is nearest to `voxel_count`."""
    return round(voxel_count ** (1 / 3))


def generate_volume_blocks(items: ItemBatch) -> Columns:
    coordinates = np.unravel_index(items.indices, (compute_edge_length(items.total_row_count),) * 3)

    def compute_block_ids(offsets: tuple[int, ...]) -> np.ndarray:
        z, y, x = (
            axis // _BLOCK_EDGE_LENGTH for axis in map(np.add, coordinates, offsets, strict=True)
        )
        block_keys = ((z << 40) | (y << 20) | x).astype(np.uint64)
        # The complement gives the first block the maximum uint64 value, a boundary case.
        return ~permute_bits(block_keys * (items.derive_key("ids") | np.uint64(1)))

    return {"truth": compute_block_ids((0, 0, 0)), "pred": compute_block_ids(_PREDICTION_OFFSETS)}

"""Every count table, and every transition between them, preserves the row counts."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from dask_pairs import SINGLETON, Contingency, contingency
from dask_pairs.counting import aggregator as aggregator_module
from dask_pairs.counting import cell_cache, key_encoding, sparse_counts
from dask_pairs.counting.aggregator import AdaptiveAggregator
from dask_pairs.model.labels import LabelType
from dask_pairs.records.column import Column
from dask_pairs.records.label_array import encode_labels
from dask_pairs.records.serialization import (
    concatenate_blocks,
    parse_records,
)
from dask_pairs.records.word_format import MAGIC
from tests.helpers.datasets import generate_noisy_labels

ROW_COUNT = 400
BATCH_GENERATORS = [
    lambda rng, _: rng.integers(0, 9, ROW_COUNT).astype(np.int32),
    lambda rng, batch_index: rng.integers(0, 9 + batch_index // 4, ROW_COUNT).astype(np.int32),
    lambda rng, batch_index: (
        (rng.integers(0, 3, ROW_COUNT) + (2**31 - 3)).astype(np.int32) ^ -(batch_index % 2)
    ),
    lambda rng, batch_index: rng.integers(0, 9, ROW_COUNT) + 40 * batch_index,
    lambda rng, batch_index: rng.integers(0, 9, ROW_COUNT) - 7**batch_index,
    lambda rng, _: rng.integers(0, 10**6, ROW_COUNT).astype(np.uint32),
    lambda rng, _: rng.integers(-(2**63), 2**63, ROW_COUNT),
    lambda rng, _: rng.integers(2**63 - 4, 2**63, ROW_COUNT),
    lambda rng, _: rng.integers(-(2**63), -(2**63) + 4, ROW_COUNT),
    lambda rng, _: rng.integers(0, 4, ROW_COUNT) + (MAGIC << 40),
    lambda rng, _: rng.integers(0, 50, ROW_COUNT).astype(str),
]


def encode_column(values, flags):
    if values.dtype.kind == "U":
        return Column.from_label_array(encode_labels(values.tolist(), LabelType.MIXED))._replace(
            flags=flags
        )
    return Column.from_integers(values)._replace(flags=flags)


def decode_cells(blocks, field_count):
    parsed_records, cells = parse_records(concatenate_blocks(blocks), field_count), Counter()
    labels = (
        parsed_records.get_field(index).decode(LabelType.MIXED) for index in range(field_count)
    )
    for *cell, weight in zip(*labels, parsed_records.weights.tolist(), strict=True):
        cells[tuple(cell)] += weight
    return cells


@pytest.mark.parametrize("seed", range(150))
def test_aggregator_preserves_row_counts(seed):
    rng = np.random.default_rng(seed)
    field_count, blocks, expected = 2 + seed % 2, [], Counter()
    aggregator = AdaptiveAggregator(10**5, [4000, 10**5, 10**7][seed % 3], blocks.append)
    generators = rng.choice(BATCH_GENERATORS, field_count)
    for batch_index in range(10):
        if rng.random() < 0.2:
            generators[rng.integers(field_count)] = rng.choice(BATCH_GENERATORS)
        values = [generate(rng, batch_index) for generate in generators]
        flag_choices = [
            None,
            None,
            rng.integers(0, 3, ROW_COUNT, np.uint8),
            np.full(ROW_COUNT, 2, np.uint8),
        ]
        flags = [flag_choices[rng.integers(4) if seed % 5 < 2 else 0] for _ in values]
        weights = rng.choice([0, 1, 2, 2**40], ROW_COUNT) if seed % 7 < 2 else None
        aggregator.add(list(map(encode_column, values, flags, strict=False)), weights)
        for row in range(ROW_COUNT):
            labels = (
                [column_values[row].item(), None, SINGLETON][0 if flag is None else flag[row]]
                for column_values, flag in zip(values, flags, strict=True)
            )
            expected[tuple(labels)] += 1 if weights is None else int(weights[row])
    aggregator.flush()
    assert decode_cells(blocks, field_count) == +expected


@pytest.mark.parametrize("is_text", [False, True])
def test_fused_kernel_handles_overflow_and_out_of_range_labels(is_text):
    rng = np.random.default_rng(0)
    truth, pred = rng.integers(-2, 3, (2, 700_000), np.int32)
    truth[300_001], pred[600_000] = 2**31 - 1 if is_text else 9, -7
    columns = [pa.array(labels) for labels in (truth, pred)]
    if is_text:
        columns = [labels.cast(pa.string()).dictionary_encode() for labels in columns]
    expected = Counter(zip(*(labels.to_pylist() for labels in columns), strict=True))
    assert contingency(*columns, scheduler="sync") == expected


@pytest.mark.parametrize("cluster_count", [1, 2, 3, 50])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_fused_kernel_counts_repeated_cells(cluster_count, is_sorted):
    truth, pred = (side.astype(np.int32) for side in generate_noisy_labels(600_001, cluster_count))
    order = truth.argsort(kind="stable") if is_sorted else slice(None)
    expected = Counter(zip(truth.tolist(), pred.tolist(), strict=True))
    assert contingency(pa.array(truth[order]), pa.array(pred[order]), threads=1) == expected


@pytest.mark.parametrize("seed", range(60))
def test_sparse_tables_preserve_row_counts(monkeypatch, seed):
    """Small thresholds force compactions, overflows, bypasses and new dictionaries."""
    rng, field_count, blocks, expected = np.random.default_rng(seed), 2 + seed % 2, [], Counter()
    monkeypatch.setattr(key_encoding, "_SAMPLE_ROW_COUNT", 64)
    monkeypatch.setattr(sparse_counts, "_MIN_PENDING_ENTRY_COUNT", 4)
    monkeypatch.setattr(sparse_counts, "_CHUNK_CELL_COUNT", 50)
    monkeypatch.setattr(aggregator_module, "_MAX_KEY_COUNT", 0)
    monkeypatch.setattr(aggregator_module, "_BYPASS_FACTOR", 3)
    monkeypatch.setattr(aggregator_module, "_MIN_AGGREGATION_ROWS", 0)
    monkeypatch.setattr(aggregator_module, "_SMALL_LABEL_COUNT", 100)
    monkeypatch.setattr(cell_cache, "_CHUNK_ROW_COUNT", 64)
    monkeypatch.setattr(cell_cache, "_MAX_SLOT_COUNT", 50)
    monkeypatch.setattr(cell_cache, "_SKIPPED_BATCH_COUNT", 1)
    aggregator = AdaptiveAggregator(10**4, [30_000, 10**6][seed // 2 % 2], blocks.append)
    for _ in range(12):
        truth = rng.zipf(rng.choice([1.05, 1.5]), ROW_COUNT) % rng.choice([3, 300, 10**6]) - 1
        pred = np.where(rng.random(ROW_COUNT) < rng.random(), truth, rng.integers(0, 9, ROW_COUNT))
        values = [rng.integers(0, 2, ROW_COUNT), truth, pred][-field_count:]
        if seed % 3 == 0:
            values = [np.char.multiply(column.astype(str), 1 + column % 4) for column in values]
        weights = rng.choice([0, 1, 1, 2, 2 ** (seed % 41)], ROW_COUNT) if seed % 5 < 2 else None
        aggregator.add([encode_column(column, None) for column in values], weights)
        for row, cell in enumerate(zip(*(column.tolist() for column in values), strict=True)):
            expected[cell] += 1 if weights is None else int(weights[row])
    aggregator.flush()
    assert decode_cells(blocks, field_count) == +expected


def test_sparse_table_combines_rows_that_agree():
    blocks, rng = [], np.random.default_rng(0)
    aggregator = AdaptiveAggregator(10**6, 10**7, blocks.append)
    truth = rng.integers(0, 200, (40, 2000))
    pred = np.where(rng.random(truth.shape) < 0.85, truth, rng.integers(0, 10**6, truth.shape))
    for columns in zip(truth, pred, strict=True):
        aggregator.add(list(map(Column.from_integers, columns)), None)
    aggregator.flush()
    assert len(parse_records(concatenate_blocks(blocks), 2).weights) < 0.2 * truth.size
    expected = Counter(zip(truth.ravel().tolist(), pred.ravel().tolist(), strict=True))
    assert Contingency(blocks, label_types=[LabelType.INT] * 2) == expected


def test_cell_cache_combines_frequent_cells_among_many_labels():
    blocks, rng = [], np.random.default_rng(0)
    aggregator = AdaptiveAggregator(10**6, 10**7, blocks.append)
    is_frequent = rng.random((40, 20_000)) < 0.8
    truth = np.where(is_frequent, rng.integers(0, 50), rng.integers(0, 2**62, is_frequent.shape))
    for labels in truth:
        aggregator.add([Column(labels), Column(labels // 2)], None)
    aggregator.flush()
    assert len(parse_records(concatenate_blocks(blocks), 2).weights) < 0.3 * truth.size
    expected = Counter((label, label // 2) for label in truth.ravel().tolist())
    assert decode_cells(blocks, 2) == expected


def test_unused_dictionary_labels_count_toward_the_dense_table_limit():
    blocks, codes = [], np.arange(ROW_COUNT, dtype=np.int32) % 3
    aggregator = AdaptiveAggregator(10**5, 10**8, blocks.append)
    slices = Column(np.arange(ROW_COUNT, dtype=np.int32))
    for label_count in 3, 5000:
        labels = encode_labels([f"label {code}" for code in range(label_count)], LabelType.MIXED)
        aggregator.add([slices, Column(codes, labels), Column(codes)], None)
    assert aggregator.get_complete_table() is None
    aggregator.flush()
    expected = {(row, f"label {row % 3}", row % 3): 2 for row in range(ROW_COUNT)}
    assert decode_cells(blocks, 3) == expected


def test_null_cells_are_reencoded_when_the_range_margin_contains_header_words():
    blocks, rows = [], np.arange(ROW_COUNT)
    aggregator = AdaptiveAggregator(10**5, 10**7, blocks.append)
    truth, pred = rows + (MAGIC + 1 << 40), Column(np.zeros(ROW_COUNT, np.int32))
    aggregator.add([encode_column(truth, (rows % 2).astype(np.uint8)), pred], None)
    aggregator.add([encode_column(np.full(ROW_COUNT, "text"), None), pred], None)
    aggregator.flush()
    expected = {(label, 0): 1 for label in truth[::2].tolist()}
    expected |= {(None, 0): ROW_COUNT // 2, ("text", 0): ROW_COUNT}
    assert decode_cells(blocks, 2) == expected

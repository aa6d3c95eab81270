"""Adaptive aggregation: selects an encoding for each field and a count table, or neither."""

from collections.abc import Callable, Sequence
from math import prod

from dask_pairs.counting.cell_cache import CellCache, is_cacheable
from dask_pairs.counting.dense_counts import DenseCountTable
from dask_pairs.counting.key_encoding import CodedColumn, KeyEncoder, create_sampled_encoder
from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.counting.sparse_counts import SparseCountTable
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import serialize_records
from dask_pairs.records.word_format import NO_WORDS, Words

# Below this row count, allocating a count table costs more than emitting unaggregated records.
_MIN_AGGREGATION_ROWS = 4096
# A dense array is scanned in full, so the row count bounds its size, unless it is small.
_SMALL_KEY_COUNT, _MAX_KEY_COUNT = 1 << 20, 1 << 25
# One thread summarizes an array entry of this size for each code, so the input bounds them.
_BYTES_PER_CLUSTER, _MIN_WORDS_PER_CLUSTER, _SMALL_CLUSTER_COUNT = 32, 4, 1 << 17
# A dictionary is amortized at this many input words per label, so long labels need fewer rows.
_MIN_WORDS_PER_LABEL, _SMALL_LABEL_COUNT = 24, 1 << 13
# Beyond the processor's cache, looking up an integer costs as much as shuffling it.
_MAX_INTEGER_LABEL_COUNT = 1 << 16
# After a table that aggregated too few rows, this many times its rows are emitted as they are.
_MIN_ROWS_PER_CELL, _BYPASS_FACTOR = 3, 64
_MAX_RADIX = 2**31


class AdaptiveAggregator:
    """Counts about `row_count` rows within `max_bytes`, and passes the overflow to `emit`."""

    def __init__(self, row_count: int, max_bytes: int, emit: Callable[[Words], None]) -> None:
        self._row_count, self._max_bytes, self._emit = row_count, max_bytes, emit
        self._remaining_row_count, self._table_row_count = row_count, 0
        self._bypass_row_count = _MIN_AGGREGATION_ROWS * (row_count < _MIN_AGGREGATION_ROWS)
        self._max_key_count = min(
            _MAX_KEY_COUNT, max_bytes * 3 // 4, max(_SMALL_KEY_COUNT, row_count)
        )
        self._table: KeyedTable | None = None
        self._cache: CellCache | None = None
        self._has_emitted = False

    def add(self, columns: Sequence[Column], weights: Words | None) -> None:
        """Count the rows of `columns`. `weights` of None counts each row once."""
        self._remaining_row_count = max(0, self._remaining_row_count - len(columns[0].values))
        if weights is not None:  # These may be runs, which are far fewer than `row_count`.
            self._max_key_count = min(self._max_key_count, 2 * _SMALL_KEY_COUNT)
        is_bypass_long = self._bypass_row_count > _MIN_AGGREGATION_ROWS
        if not (is_bypass_long and is_cacheable(columns)):
            self._add_rows(columns, weights)
            return
        self._cache = self._cache or CellCache(self._max_bytes // 4)
        for rows in self._cache.add_rows(columns, weights):
            self._add_rows(*rows)

    def merge(self, tables: Sequence[KeyedTable]) -> None:
        """Add `tables` to an empty aggregator, which reuses and modifies the first one."""
        self._table, self._remaining_row_count = tables[0], 0
        for table in tables[1:]:
            for columns, counts in table.iter_cells():
                self._add_rows(columns, counts)

    def get_complete_table(self) -> KeyedTable | None:
        """Return the table if it holds every row."""
        self._flush_cache()
        if self._has_emitted or self._table is None:
            return None
        self._table.compact()
        return self._table

    def flush(self) -> None:
        """Emit all counted cells as records."""
        self._flush_cache()
        self._flush_table()

    def _flush_cache(self) -> None:
        if cache := self._cache:
            self._cache = None
            self._add_rows(*cache.list_cells())

    def _flush_table(self) -> None:
        table, self._table, self._table_row_count = self._table, None, 0
        for columns, counts in table.iter_cells() if table else ():
            self._emit_rows(columns, counts)

    def _add_rows(self, columns: Sequence[Column], weights: Words | None) -> None:
        if not (row_count := len(columns[0].values)):
            return
        while self._bypass_row_count <= 0:
            if self._add_to_table(columns, NO_WORDS if weights is None else weights):
                return
            table, table_row_count = self._table, self._table_row_count
            if table:
                table.compact()
            if not table or _MIN_ROWS_PER_CELL * table.count_cells() > table_row_count:
                self._bypass_row_count = _BYPASS_FACTOR * (table_row_count + row_count)
            self._flush_table()
        self._bypass_row_count -= row_count
        self._emit_rows(columns, weights)

    def _emit_rows(self, columns: Sequence[Column], weights: Words | None) -> None:
        self._has_emitted = True
        for block in serialize_records(columns, weights):
            self._emit(block)

    def _add_to_table(self, columns: Sequence[Column], weights: Words) -> bool:
        """Count the rows. Returns False, and counts none, if the table is full or not amortized."""
        previous_table = table = self._table
        if table and table.nbytes > self._max_bytes:
            return False
        encoders = list(table.encoders) if table else [KeyEncoder() for _ in columns]
        if (coded_columns := self._observe_columns(encoders, columns)) is None:
            self._table_row_count = 0  # Forces a bypass, as a new table would fail too.
            return False
        if (
            not table
            or encoders != table.encoders
            or not all(encoder.is_in_range for encoder in encoders)
        ):
            if (table := self._create_table(encoders)) is None:
                return False
        elif not self._is_within_cluster_limit(encoders):
            return False
        flags = (column.flags for column in columns)
        table.add_rows(
            [*map(KeyEncoder.apply_base, table.encoders, coded_columns, flags, strict=True)],
            weights,
        )
        self._table, self._table_row_count = table, self._table_row_count + len(columns[0].values)
        if previous_table and previous_table is not table:
            for previous_columns, counts in previous_table.iter_cells():
                self._add_rows(previous_columns, counts)
        return True

    def _observe_columns(
        self, encoders: list[KeyEncoder], columns: Sequence[Column]
    ) -> list[CodedColumn] | None:
        """Replace those `encoders` that need a dictionary. Returns None if one is not amortized."""
        coded_columns = []
        for index, (encoder, column) in enumerate(zip(encoders, columns, strict=True)):
            sampled_encoder = None
            if encoder.dictionary is None and column.label_array is not None:
                sampled_encoder = create_sampled_encoder(column, self._row_count)
            else:
                coded_column = encoder.observe_column(column, self._remaining_row_count)
                if encoder.dictionary is None and not encoder.is_in_range:
                    sampled_encoder = self._replace_range_encoder(encoder.value_span, column)
            if not self._is_amortized(sampled_encoder or encoder):
                return None
            if sampled_encoder:
                encoders[index], coded_column = (
                    sampled_encoder,
                    sampled_encoder.observe_column(column, self._remaining_row_count),
                )
            coded_columns.append(coded_column)
        return coded_columns

    def _replace_range_encoder(self, span: int, column: Column) -> KeyEncoder | None:
        """Return a dictionary encoder if `span` is too large, or if that makes the table dense."""
        is_too_large = span > self._get_max_cluster_count(1)
        if span**2 <= self._max_key_count and not is_too_large:
            return None
        sampled_encoder = create_sampled_encoder(column, self._row_count)
        label_count = sampled_encoder.expected_label_count
        is_denser = 16 * label_count < span and label_count**2 < self._max_key_count
        return sampled_encoder if is_denser or is_too_large else None

    def _is_amortized(self, encoder: KeyEncoder) -> bool:
        """Whether the dictionary of `encoder` is expected to cost less than records."""
        if not encoder.dictionary:
            return True
        label_words = encoder.words_per_label
        max_label_count = min(
            self._row_count * label_words / _MIN_WORDS_PER_LABEL,
            self._max_bytes / (8 * label_words + _BYTES_PER_CLUSTER),
            _MAX_INTEGER_LABEL_COUNT * label_words**2,
        )
        is_small = encoder.expected_label_count <= max(_SMALL_LABEL_COUNT, max_label_count)
        # Long repeated labels, as in sorted rows, amortize it even if the table overflows.
        return is_small or encoder.new_label_rate * _MIN_WORDS_PER_LABEL < label_words - 1

    def _is_within_cluster_limit(self, encoders: Sequence[KeyEncoder]) -> bool:
        *slices, truth, pred = (encoder.code_count for encoder in encoders)
        label_words = max(encoder.words_per_label for encoder in encoders)
        return prod(slices) * (truth + pred) <= self._get_max_cluster_count(label_words)

    def _get_max_cluster_count(self, label_words: float) -> float:
        amortized_count = self._row_count * label_words / _MIN_WORDS_PER_CLUSTER
        return min(self._max_bytes / _BYTES_PER_CLUSTER, max(_SMALL_CLUSTER_COUNT, amortized_count))

    def _create_table(self, encoders: Sequence[KeyEncoder]) -> KeyedTable | None:
        encoders = [encoder.expand_range() for encoder in encoders]
        if not self._is_within_cluster_limit(encoders):
            return None
        *radixes, pred_radix = (encoder.radix for encoder in encoders)
        if prod(radixes) * pred_radix <= self._max_key_count:
            return KeyedTable(encoders, DenseCountTable(prod(radixes), pred_radix))
        encoders[0].radix = encoders[-1].radix = _MAX_RADIX
        return KeyedTable(encoders, SparseCountTable(self._max_bytes))

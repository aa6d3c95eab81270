"""Cell counts by the codes of their labels, with the encoder of each field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dask_pairs.counting.dense_counts import DenseCountTable
from dask_pairs.counting.key_encoding import FLAG_COUNT, CodedColumn, Codes, KeyEncoder
from dask_pairs.counting.sparse_counts import SparseCountTable
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import serialize_records
from dask_pairs.records.word_format import Words


@dataclass(frozen=True)
class KeyedTable:
    """The fields are an optional slice, the truth and the prediction.

    A *cluster* of `count_table` is `slice * truth radix + truth`.
    """

    encoders: Sequence[KeyEncoder]
    count_table: DenseCountTable | SparseCountTable

    @property
    def nbytes(self) -> int:
        dictionaries = (encoder.dictionary for encoder in self.encoders)
        return self.count_table.nbytes + sum(
            dictionary.nbytes for dictionary in dictionaries if dictionary
        )

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.count_table, SparseCountTable)

    def compact(self) -> None:
        """Sum pending rows. Call it after the last input rows, and before reading any size."""
        self.count_table.compact()

    def count_cells(self) -> int:
        """Return a lower bound on the number of cells, which is exact if the table is sparse."""
        return self.count_table.count_cells()[0]

    def add_rows(self, columns: Sequence[CodedColumn], weights: Words) -> None:
        """Count the rows of `columns`, each once if `weights` is empty."""
        *slice_encoder, truth, pred = self.encoders
        clusters, cluster_count = columns[0], truth.code_count
        if slice_encoder:
            clusters = CodedColumn(clusters.to_codes() * truth.radix + columns[1].to_codes())
            cluster_count = slice_encoder[0].code_count * truth.radix
        self.count_table.add_rows(clusters, columns[-1], weights, (cluster_count, pred.code_count))

    def estimate_record_bytes(self) -> tuple[int, int]:
        """Return a lower and an upper bound on `compute_record_bytes`."""
        extra_words = sum(int(words.max()) for words in self._list_extra_words().values())
        min_cell_count, max_cell_count = self.count_table.count_cells()
        min_words = len(self.encoders) + 1
        return 8 * min_cell_count * min_words, 8 * max_cell_count * (min_words + extra_words)

    def compute_record_bytes(self) -> int:
        """Return the size of the fields of each cell, plus one word for its count."""
        word_count, extra_words = 0, self._list_extra_words()
        for codes, counts in self.iter_coded_cells():
            word_count += (len(codes) + 1) * len(counts)
            word_count += sum(
                int(words.take(codes[index]).sum()) for index, words in extra_words.items()
            )
        return 8 * word_count

    def __iter__(self) -> Iterator[Words]:
        """Yield the cells as blocks of records."""
        for columns, counts in self.iter_cells():
            yield from serialize_records(columns, counts)

    def iter_cells(self) -> Iterator[tuple[list[Column], Words]]:
        """Yield chunks of cells as label columns and counts."""
        labels = [
            encoder.dictionary.label_array if encoder.dictionary else None
            for encoder in self.encoders
        ]
        for codes, counts in self.iter_coded_cells():
            yield [*map(KeyEncoder.decode_codes, self.encoders, codes, labels, strict=True)], counts

    def iter_coded_cells(self) -> Iterator[tuple[list[Codes], Words]]:
        """Yield chunks of cells as codes and counts. The cells of a truth cluster are adjacent."""
        for clusters, preds, counts in self.count_table.iter_cells():
            if len(self.encoders) == 2:
                yield [clusters, preds], counts
            else:
                slices = clusters // self.encoders[1].radix
                yield [slices, clusters - slices * self.encoders[1].radix, preds], counts

    def _list_extra_words(self) -> dict[int, Words]:
        """For each field with a dictionary, return the words of each code beyond the first."""
        return {
            index: np.append([0] * FLAG_COUNT, encoder.dictionary.label_sizes - 1)
            for index, encoder in enumerate(self.encoders)
            if encoder.dictionary
        }

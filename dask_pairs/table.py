"""The sparse contingency table."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.engine.runner import summarize_cells
from dask_pairs.errors import InputError
from dask_pairs.model.labels import Label, LabelFlag, LabelType
from dask_pairs.model.options import OutputOptions
from dask_pairs.model.result_data import Run
from dask_pairs.model.summary import CodedTable
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import (
    InvalidValueError,
    convert_to_label,
    validate_total_weight,
)
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.group_by import aggregate_records
from dask_pairs.records.label_array import LabelArray, encode_labels
from dask_pairs.records.serialization import (
    ParsedRecords,
    concatenate_blocks,
    parse_records,
    serialize_records,
)
from dask_pairs.records.word_format import RECORD_FORMAT_VERSION, Words
from dask_pairs.result import Result

type Cell = tuple[Label, Label]

_DECODE_CHUNK_SIZE = 1 << 16


class Contingency(Mapping[Cell, int]):
    """The item count of each pair of labels, as a read-only mapping `{(truth, pred): count}`.

    Tables are stored in arrays and merge with `+`. The label `None` is the cluster of nulls, and
    `SINGLETON` represents items that each form a separate cluster. Create a table with
    `dask_pairs.contingency` or `Contingency.from_dict`.
    """

    def __init__(self, blocks: Iterable[Words], *, label_types: Sequence[LabelType]) -> None:
        # `label_types` is keyword-only, so pickles that have no format version raise TypeError.
        self._blocks, self._label_types = blocks, tuple(label_types)

    @classmethod
    def from_dict(cls, counts: Mapping[Any, int]) -> Contingency:
        """Create a table from `counts`, a `{(truth, pred): count}` mapping, without zero counts.

        Raises InputError for an invalid key or count, or a total of 2^63 or more.
        """
        cells = [_validate_cell(key, count) for key, count in counts.items()]
        validate_total_weight(sum(count for *_, count in cells))
        label_types = [_infer_label_type(cell[side] for cell in cells) for side in (0, 1)]
        return cls(aggregate_records(_encode_cells(cells, label_types), 2), label_types=label_types)

    @property
    def n(self) -> int:
        """The number of items."""
        return int(self._parsed_records.weights.sum())

    def evaluate(self, *, explain: int = 0) -> Result:
        """Return the result for this table. `explain` is as in `dask_pairs.evaluate`.

        Raises InputError if the table is empty.
        """
        if not len(self):
            raise InputError("There are no rows to score: the table is empty.")
        explain, records = OutputOptions(explain=explain).explain, self._parsed_records.words
        fields = summarize_cells([records], self.n, self._label_types, explain)
        return Result(**fields, run=Run(rows=len(self)), table=self)

    def to_coded_table(self) -> CodedTable:
        """Return the cells as arrays of dense codes."""
        codes, labels = [], []
        for side, label_type in enumerate(self._label_types):
            label_array, dictionary = self._parsed_records.get_field(side), LabelDictionary()
            is_labeled = label_array.get_flags() != LabelFlag.SINGLETON
            codes.append(np.full(len(label_array), -1))
            codes[side][is_labeled] = dictionary.encode_labels(label_array.take(is_labeled))
            labels.append(_LabelSequence(dictionary.label_array, label_type))
        return CodedTable(
            codes[0], codes[1], self._parsed_records.weights.copy(), labels[0], labels[1]
        )

    def __add__(self, other: Contingency) -> Contingency:
        if not isinstance(other, Contingency):
            return NotImplemented
        validate_total_weight(self.n + other.n)
        label_types = [
            label_type if label_type is other_type else LabelType.MIXED
            for label_type, other_type in zip(self._label_types, other._label_types, strict=True)
        ]
        blocks = [*self._convert_blocks(label_types), *other._convert_blocks(label_types)]
        return Contingency(aggregate_records(blocks, 2), label_types=label_types)

    def __radd__(self, other: object) -> Contingency:
        """Support `sum(tables)`, which starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __getitem__(self, key: Cell) -> int:
        try:
            *labels, _ = _validate_cell(key, 0)
        except InputError:
            raise KeyError(key) from None
        label_words = [
            encode_labels([label], label_type).words
            for label, label_type in zip(labels, self._label_types, strict=True)
        ]
        encoded_key = LabelArray(concatenate_blocks(label_words), np.zeros(1, np.int64))
        if (cell_index := self._cell_index.lookup_codes(encoded_key)[0]) < 0:
            raise KeyError(key)
        return int(self._parsed_records.weights[cell_index])

    def __iter__(self) -> Iterator[Cell]:
        sides = (
            _LabelSequence(self._parsed_records.get_field(side), label_type)
            for side, label_type in enumerate(self._label_types)
        )
        return zip(*sides, strict=True)

    def __len__(self) -> int:
        return len(self._parsed_records.weights)

    def items(self) -> ItemsView[Cell, int]:
        return _ItemsView(self)

    def values(self) -> ValuesView[int]:
        return _ValuesView(self)

    def __repr__(self) -> str:
        preview = ", ".join(f"{cell!r}: {count}" for cell, count in islice(self.items(), 6))
        suffix = f", ... {len(self):,} cells, {self.n:,} items" if len(self) > 6 else ""
        return f"Contingency({{{preview}{suffix}}})"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_table, (RECORD_FORMAT_VERSION, [*self._blocks], self._label_types)

    def __sizeof__(self) -> int:
        if isinstance(self._blocks, KeyedTable):
            return self._blocks.nbytes
        return sum(block.nbytes for block in self._blocks)

    @cached_property
    def _parsed_records(self) -> ParsedRecords:
        # Duplicate records are aggregated lazily, since most tables are never read.
        self._blocks = [words := concatenate_blocks(aggregate_records([*self._blocks], 2))]
        return parse_records(words, 2)

    @cached_property
    def _cell_index(self) -> LabelDictionary:
        index = LabelDictionary(field_count=2, capacity=len(self) + 1)
        index.encode_labels(self._parsed_records.get_field(0))
        return index

    def _convert_blocks(self, label_types: Sequence[LabelType]) -> Iterable[Words]:
        """Return the records for `label_types`. UINT and TEXT have their own integer encodings."""
        changed_types = {
            label_type
            for label_type, new_type in zip(self._label_types, label_types, strict=True)
            if label_type is not new_type
        }
        if changed_types.isdisjoint({LabelType.UINT, LabelType.TEXT}):
            return self._blocks
        return _encode_cells([(*cell, count) for cell, count in self.items()], label_types)


class _LabelSequence(Sequence[Label]):
    def __init__(self, label_array: LabelArray, label_type: LabelType) -> None:
        self._label_array, self._label_type = label_array, label_type

    def __len__(self) -> int:
        return len(self._label_array)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._label_array.take(index).decode(self._label_type)
        return self._label_array.take([index]).decode(self._label_type)[0]

    def __iter__(self) -> Iterator[Label]:
        for start in range(0, len(self), _DECODE_CHUNK_SIZE):
            yield from self[start : start + _DECODE_CHUNK_SIZE]


class _ValuesView(ValuesView[int]):
    _mapping: Contingency

    def __iter__(self) -> Iterator[int]:
        return map(int, self._mapping._parsed_records.weights)


class _ItemsView(ItemsView[Cell, int]):
    _mapping: Contingency

    def __iter__(self) -> Iterator[tuple[Cell, int]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


def _unpickle_table(
    version: int, blocks: list[Words], label_types: Sequence[LabelType]
) -> Contingency:
    if version != RECORD_FORMAT_VERSION:
        raise InputError(
            f"The pickled table has record format {version}; expected {RECORD_FORMAT_VERSION}."
        )
    return Contingency(blocks, label_types=label_types)


def _validate_cell(key: object, count: Any) -> tuple[Label, Label, int]:
    if not isinstance(key, tuple) or len(key) != 2:
        raise InputError(f"A key must be a pair (truth, pred), not {key!r}.")
    if isinstance(count, float) and count.is_integer() and count < 2**53:
        count = int(count)
    if not hasattr(count, "__index__") or count < 0:
        raise InputError(f"The count of {key!r} must be a non-negative integer, not {count!r}.")
    try:
        return convert_to_label(key[0]), convert_to_label(key[1]), operator.index(count)
    except InvalidValueError as error:
        raise InputError(f"The key {key!r} {error}") from None


def _encode_cells(
    cells: Sequence[tuple[Label, Label, int]], label_types: Sequence[LabelType]
) -> list[Words]:
    sides = (
        encode_labels((cell[side] for cell in cells), label_type)
        for side, label_type in enumerate(label_types)
    )
    weights = np.array([count for *_, count in cells], np.int64)
    return list(serialize_records(list(map(Column.from_label_array, sides)), weights))


def _infer_label_type(labels: Iterable[Label]) -> LabelType:
    types = {type(label) for label in labels if isinstance(label, int | str | bytes)}
    return (
        LabelType.BOOL if types == {bool} else LabelType.TEXT if types == {str} else LabelType.MIXED
    )

"""Converts batches to the records of a join, and joined records back to batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dask_pairs.counting.rules import apply_rules
from dask_pairs.engine.job import Batch, ColumnKey, ColumnSpec
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.labels import LabelFlag, LabelType
from dask_pairs.model.options import Rules
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import convert_weights
from dask_pairs.records.hash_join import ConflictingRecordsError, MatchedRecords, outer_join
from dask_pairs.records.id_packing import IdPacker
from dask_pairs.records.serialization import serialize_records
from dask_pairs.records.word_format import Words
from dask_pairs.sources.base import ColumnRole
from dask_pairs.sources.schema import format_column_location

type JoinedSides = tuple[MatchedRecords, MatchedRecords]

_MAX_EXAMPLE_COUNT = 3
_FLAG_DESCRIPTIONS = {LabelFlag.NOISE: "a noise label", LabelFlag.IGNORE: "an ignored label"}

_OVERLAP_REQUIREMENT = (
    "An item must be in one cluster: overlapping clusters cannot be scored. If the files hold "
    "different predictions, compare them as separate runs."
)


@dataclass(frozen=True)
class JoinSpec:
    """The record layout of both sides: the id, and then one field for each other column."""

    columns: Sequence[Sequence[ColumnSpec]]
    dataset_names: Sequence[str]
    rules: Rules
    id_packer: IdPacker | None = None
    """Encodes a composite id as one field. Without it, each id column is a field."""
    keeps_ids: bool = False

    @cached_property
    def id_column_count(self) -> int:
        return sum(spec.key[0] is ColumnRole.ID for spec in self.columns[0])

    @property
    def id_field_count(self) -> int:
        return 1 if self.id_packer else self.id_column_count

    @property
    def field_counts(self) -> list[int]:
        return [len(side) - self.id_column_count + self.id_field_count for side in self.columns]

    def format_id_location(self, side_index: int) -> str:
        """Name the id columns of one side and its dataset, at the start of a sentence."""
        names = [spec.name for spec in self.columns[side_index][: self.id_column_count]]
        dataset_name = self.dataset_names[side_index]
        if len(names) == 1:
            return format_column_location(names[0], dataset_name)
        return f"The composite id {tuple(names)!r} of {dataset_name}"

    def format_id(self, id_columns: Sequence[Column], row: int) -> str:
        """Return the id in one row of `id_columns`, as a tuple if it is composite."""
        specs = self.columns[0][: self.id_column_count]
        values = [
            _format_value(column, spec, row) for column, spec in zip(id_columns, specs, strict=True)
        ]
        return values[0] if len(values) == 1 else f"({', '.join(values)})"

    def get_id_columns(self, side_index: int, batch: Batch) -> list[Column]:
        return [
            batch.columns[spec.key] for spec in self.columns[side_index][: self.id_column_count]
        ]

    def serialize_batch(self, side_index: int, batch: Batch) -> Iterator[Words]:
        """Return the records of `batch`. Raises InputError for a null id."""
        self._validate_ids(side_index, batch)
        id_columns = self.get_id_columns(side_index, batch)
        if self.id_packer:
            id_columns = [self.id_packer.pack_ids(id_columns)]
        # A count is a field. As a record weight, it would be summed over repeated rows.
        columns = [
            Column.from_integers(np.asarray(batch.weights))
            if spec.key[0] is ColumnRole.COUNT
            else batch.columns[spec.key]
            for spec in self.columns[side_index][self.id_column_count :]
        ]
        return serialize_records(id_columns + columns)

    def join_records(self, sides: list[Words]) -> Iterator[JoinedSides]:
        """Join `sides` and clear the list. Raises InputError for an id with conflicting rows."""
        try:
            yield from outer_join(sides, self.field_counts, self.id_field_count)
        except ConflictingRecordsError as error:
            raise self._create_conflict_error(error.side_index, error.records) from None

    def gather_columns(self, sides: JoinedSides) -> dict[ColumnKey, Column]:
        """Return the columns, with the ids if `keeps_ids`. The truth's values take precedence."""
        columns: dict[ColumnKey, Column] = {}
        for side_index, records in enumerate(sides):
            ids = enumerate(self.columns[0][: self.id_column_count * self.keeps_ids])
            for field_index, spec in *ids, *self._enumerate_value_fields(side_index):
                if spec.key not in columns:
                    columns[spec.key] = records.gather_column(field_index)
                elif columns[spec.key].flags is not None:
                    pred_column = records.gather_column(field_index)
                    columns[spec.key] = columns[spec.key].fill_absent(pred_column)
        if (pred_by := columns.pop((ColumnRole.BY, 1), None)) is not None:
            columns[ColumnRole.BY, 0] = columns[ColumnRole.BY, 0].fill_absent(pred_by)
        return columns

    def extract_weights(
        self, sides: JoinedSides, columns: dict[ColumnKey, Column]
    ) -> tuple[NDArray[np.int64] | None, int]:
        """Remove the counts from `columns`, and return the weights and their total.

        Raises InputError if the two sides have different counts, or a required count is missing.
        """
        if (counts := columns.pop((ColumnRole.COUNT, 0), None)) is None:
            return None, len(sides[0].offsets)
        weights, is_missing = _decode_counts(counts), _get_absent_mask(counts)
        if (pred_counts := columns.pop((ColumnRole.COUNT, 1), None)) is not None:
            pred_weights = _decode_counts(pred_counts)
            weights = np.where(is_missing, pred_weights, weights)
            if (is_different := (weights != pred_weights) & ~_get_absent_mask(pred_counts)).any():
                row = int(is_different.argmax())
                raise InputError(
                    t"The {OptionName('count')} column {self._get_count_name()!r} differs between "
                    t"the datasets: id {self._format_joined_id(sides, row)} has {weights[row]} in "
                    t"{self.dataset_names[0]}, and {pred_weights[row]} in {self.dataset_names[1]}."
                )
        elif is_missing.any():
            self._validate_missing_counts(sides, columns, is_missing)
            weights = np.where(is_missing, 1, weights)  # The rules report such an id as one item.
        return convert_weights(weights)

    def _enumerate_value_fields(self, side_index: int) -> Iterator[tuple[int, ColumnSpec]]:
        return enumerate(self.columns[side_index][self.id_column_count :], self.id_field_count)

    def _get_count_name(self) -> str:
        specs = (spec for side in self.columns for spec in side)
        return next(spec.name for spec in specs if spec.key[0] is ColumnRole.COUNT)

    def _format_joined_id(self, sides: Sequence[MatchedRecords], row: int) -> str:
        records = max(sides, key=lambda side: side.offsets[row])
        columns = [*map(records.gather_column, range(self.id_field_count))]
        if self.id_packer:
            return self.format_id(self.id_packer.unpack_id(columns[0], row), 0)
        return self.format_id(columns, row)

    def _validate_ids(self, side_index: int, batch: Batch) -> None:
        specs, id_columns = self.columns[side_index], self.get_id_columns(side_index, batch)
        for id_spec, (_, _, flags) in zip(specs, id_columns, strict=False):
            if flags is None or not flags.any():
                continue
            rows = np.flatnonzero(flags)[:_MAX_EXAMPLE_COUNT].tolist()
            spec = next(
                spec for spec in specs if spec.key[0] in (ColumnRole.TRUTH, ColumnRole.PRED)
            )
            labels = " or ".join(_format_value(batch.columns[spec.key], spec, row) for row in rows)
            example = f"{self.format_id(id_columns, rows[0])} " if id_columns[1:] else ""
            raise InputError(
                f"{batch.locate_column(id_spec, flags != 0)} has null ids, such as {example}in "
                f"rows where {spec.name!r} is {labels}. Every row needs a complete id."
            )

    def _validate_missing_counts(
        self, sides: JoinedSides, columns: dict[ColumnKey, Column], is_missing: NDArray[np.bool_]
    ) -> None:
        """Raise InputError if a row without a count is scored, or is part of `total_items`."""
        if self.rules.unmatched == "error":
            return  # The rules report these rows, with the total for each side.
        is_required, truth = is_missing, columns[ColumnRole.TRUTH, 0]
        alternative = t"omit {OptionName('total_items')}, which includes dropped items"
        if self.rules.total_items is None:
            alternative = t"leave those items out with {OptionName('unmatched', 'drop')}"
            is_required = np.zeros_like(is_missing)
            for (role, _), pred in columns.items():
                if role is ColumnRole.PRED:
                    weights = apply_rules(truth, pred, is_missing.astype(np.int64), self.rules)[2]
                    is_required |= np.asarray(weights) > 0
        if is_required.any():
            raise InputError(
                t"Id {self._format_joined_id(sides, int(is_required.argmax()))} has no "
                t"{OptionName('count')}: it is listed only by the dataset that has no column "
                t"{self._get_count_name()!r}. Add that column to both datasets, or "
                + alternative
                + t"."
            )

    def _create_conflict_error(self, side_index: int, records: MatchedRecords) -> InputError:
        value_pairs = (
            (spec, {_format_value(records.gather_column(index), spec, row) for row in (0, 1)})
            for index, spec in self._enumerate_value_fields(side_index)
        )
        spec, values = next(pair for pair in value_pairs if len(pair[1]) == 2)
        requirement = {
            ColumnRole.COUNT: "An item must have one count.",
            ColumnRole.BY: "An item must be in one slice.",
            ColumnRole.WEIGHT: "An item must have one weight.",
            ColumnRole.KEEP: "An item must have one value in each kept column.",
        }.get(spec.key[0], _OVERLAP_REQUIREMENT)
        return InputError(
            f"{self.format_id_location(side_index)} has duplicated ids, such as "
            f"{self._format_joined_id([records], 0)}, for which {spec.name!r} is both "
            f"{' and '.join(sorted(values))}. {requirement}"
        )


def _get_absent_mask(column: Column) -> NDArray[np.bool_]:
    if column.flags is None:
        return np.zeros(len(column.values), bool)
    return np.equal(column.flags, LabelFlag.ABSENT)


def _decode_counts(column: Column) -> NDArray[np.int64]:
    if column.label_array is None:
        return column.values
    return column.label_array.take(column.values).to_integers()


def _format_value(column: Column, spec: ColumnSpec, row: int) -> str:
    values, labels, flags = column.take([row])
    if flags is not None and flags[0]:
        return _FLAG_DESCRIPTIONS.get(LabelFlag(flags[0]), "null")
    labels = Column(values).get_dictionary() if labels is None else labels.take(values)
    if spec.is_real:
        return repr(labels.to_integers().view(np.float64).item())
    is_count = spec.key[0] is ColumnRole.COUNT
    return repr(labels.decode(LabelType.INT if is_count else spec.label_type)[0])

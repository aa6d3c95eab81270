"""The rules for rows without an ordinary label: ignore, nulls, noise and unmatched, in that order.

The action for a row depends only on its two flags. `decide_row_action` defines the rules, and the
kernel's lookup tables and the reported counts derive from it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.errors import InputError, OptionName
from dask_pairs.jit import Int64Array, MutableInt64Array, MutableUInt8Array, UInt8Array, kernel
from dask_pairs.model.labels import Label, LabelFlag, LabelType
from dask_pairs.model.options import Rules
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import InvalidValueError, convert_to_label
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.label_array import encode_labels
from dask_pairs.records.word_format import NO_WORDS, is_header

# The item count of each pair of flags.
type FlagPairCounts = Counter[tuple[LabelFlag, LabelFlag]]

_FLAG_PAIRS = list(product(LabelFlag, LabelFlag))
_FLAG_COUNT = len(LabelFlag)
_SIDES = "truth", "pred"
_NUMBER_PATTERN = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.0)?|\d(?:\.\d+)?[eE]\+\d\d)", re.ASCII)
# `numpy.savetxt` writes the longest fraction.
_MAX_FRACTION_DIGITS = 18


class RuleDecision(NamedTuple):
    rule_names: tuple[str, ...]
    flags: tuple[LabelFlag, ...] | None
    """The flags that the row is counted with, or None if it is dropped or rejected."""


@cache
def decide_row_action(
    flags: tuple[LabelFlag, LabelFlag], nulls: str, unmatched: str
) -> RuleDecision:
    """Return the decision for a row with `flags`, under the options `nulls` and `unmatched`."""
    ordered_rules = (
        (LabelFlag.IGNORE, ("truth_ignore", "pred_ignore"), "drop"),
        (LabelFlag.NULL, ("truth_nulls", "pred_nulls"), nulls),
        (LabelFlag.NOISE, ("truth_noise", "pred_noise"), "singleton"),
        (LabelFlag.ABSENT, ("pred_only", "truth_only"), unmatched),
    )
    rule_names: tuple[str, ...] = ()
    resolved_flags = list(flags)
    for flag, names, action in ordered_rules:
        if flag in flags:
            rule_names += tuple(
                name for name, row_flag in zip(names, flags, strict=True) if row_flag == flag
            )
            if action in ("drop", "error"):
                return RuleDecision(rule_names, None)
            result = LabelFlag.SINGLETON if action == "singleton" else LabelFlag.NULL_CLUSTER
            resolved_flags = [
                result if row_flag == flag else row_flag for row_flag in resolved_flags
            ]
    return RuleDecision(rule_names, tuple(resolved_flags))


def count_affected_items(flag_pair_counts: FlagPairCounts, rules: Rules) -> Counter[str]:
    """Return the item count of each rule, and the number of scored items under "kept"."""
    counts: Counter[str] = Counter()
    for flags, item_count in flag_pair_counts.items():
        names, output_flags = decide_row_action(flags, rules.nulls, rules.unmatched)
        counts.update(dict.fromkeys([*names, "kept"] if output_flags else names, item_count))
    return counts


def get_active_rules(rules: Rules, is_joined: bool) -> list[str]:
    """Return the names of the rules whose counts a result reports, even if they are 0."""
    names = []
    for rule in "ignore", "nulls", "noise":
        for side in _SIDES:
            name = f"{side}_{rule}"
            if rules.nulls != "error" if rule == "nulls" else getattr(rules, name) is not None:
                names.append(name)
    return [*names, "truth_only", "pred_only"] if is_joined else names


def apply_rules(
    truth: Column, pred: Column, weights: NDArray[np.int64] | None, rules: Rules
) -> tuple[Column, Column, NDArray[np.int64] | None, FlagPairCounts]:
    """Resolve the flags of `truth` and `pred` by `rules`. Dropped rows get weight 0.

    Returns both columns, the weights, and the item count of each original pair of flags.
    """
    row_count = len(truth.values)
    flags = [
        np.zeros(row_count, np.uint8) if column.flags is None else column.flags.copy()
        for column in (truth, pred)
    ]
    flag_table, keep_table = _build_decision_tables(rules.nulls, rules.unmatched)
    codes = flags[0] * np.uint8(_FLAG_COUNT) + flags[1]
    item_counts = np.zeros((4, len(_FLAG_PAIRS)), np.int64)
    _apply_flag_table(
        codes,
        NO_WORDS if weights is None else weights,
        flag_table,
        flags[0],
        flags[1],
        item_counts.ravel(),
    )
    totals = item_counts.sum(axis=0)
    if totals[keep_table == 0].any():
        weights = keep_table.take(codes) if weights is None else keep_table.take(codes) * weights
    flag_pair_counts = Counter(
        {_FLAG_PAIRS[code]: int(totals[code]) for code in np.flatnonzero(totals)}
    )
    return truth._replace(flags=flags[0]), pred._replace(flags=flags[1]), weights, flag_pair_counts


@cache
def _build_decision_tables(
    nulls: str, unmatched: str
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    resolved_flags = [decide_row_action(flags, nulls, unmatched).flags for flags in _FLAG_PAIRS]
    flag_table = np.array(
        [flags or (LabelFlag.SINGLETON,) * 2 for flags in resolved_flags], np.uint8
    )
    return flag_table.ravel(), np.array([flags is not None for flags in resolved_flags], np.int64)


@kernel
def _apply_flag_table(
    codes: UInt8Array,
    weights: Int64Array,
    flag_table: UInt8Array,
    truth: MutableUInt8Array,
    pred: MutableUInt8Array,
    item_counts: MutableInt64Array,
) -> None:
    for row in range(len(codes)):
        code = np.int64(codes[row])
        truth[row] = flag_table[2 * code]
        pred[row] = flag_table[2 * code + 1]
        # Four sets of counters avoid a dependency between consecutive additions.
        item_counts[(row & 3) * _FLAG_COUNT * _FLAG_COUNT + code] += (
            weights[row] if len(weights) else 1
        )


class LabelFlagger:
    """Flags the rows of a column that contain a noise or ignore label."""

    def __init__(self, labels: Mapping[LabelFlag, Sequence[Label]], label_type: LabelType) -> None:
        self._rules = []
        for flag, values in labels.items():
            dictionary = LabelDictionary()
            dictionary.encode_labels(encoded_labels := encode_labels(values, label_type))
            first_words = encoded_labels.words[encoded_labels.starts]
            self._rules.append((flag, dictionary, first_words[~is_header(first_words)].tolist()))

    def __call__(self, column: Column) -> Column:
        for flag, dictionary, integers in self._rules:
            if column.label_array is None and len(integers) == 1:
                matches = column.values == integers[0]
            else:
                matches = column.expand_codes(dictionary.lookup_codes(column.get_dictionary())) >= 0
            if matches.any():
                column = column.flag_rows(matches, flag)
        return column


def parse_rule_labels(
    rule: str,
    user_value: object,
    column: str,
    label_type: LabelType,
    bounds: tuple[int, int],
    is_from_text: bool,
) -> list[Label]:
    """Return the labels of `column` that `user_value`, a value or a list, selects for `rule`.

    Raises InputError if a value is null, or cannot be a label of `label_type` within `bounds`.
    """
    for method in "to_pylist", "tolist", "to_list":  # arrays and series of any library
        user_value = getattr(user_value, method)() if hasattr(user_value, method) else user_value
    labels: list[Label] = []
    for value in (
        user_value
        if isinstance(user_value, list | tuple | set | frozenset | range)
        else [user_value]
    ):
        if value is None or value != value:
            raise InputError(
                t"{OptionName(rule)} cannot be a null. Handle nulls with {OptionName('nulls')}."
            )
        try:
            equivalent_labels = _get_equivalent_labels(
                convert_to_label(value), label_type, bounds, is_from_text
            )
        except InvalidValueError:
            equivalent_labels = []
        if not equivalent_labels:
            is_numeric = label_type in (LabelType.INT, LabelType.UINT)
            label_description = (
                f"integers from {bounds[0]} to {bounds[1]}"
                if is_numeric
                else f"{label_type.value} labels"
            )
            raise InputError(
                t"{OptionName(rule)} is {value!r}, but {column!r} "
                t"can only contain {label_description}."
            )
        labels += equivalent_labels
    return labels


def _get_equivalent_labels(
    value: Label, label_type: LabelType, bounds: tuple[int, int], is_from_text: bool
) -> list[Label]:
    """Return each label of `label_type` that represents `value`."""
    if not isinstance(value, int | str | bytes):
        return []
    if label_type is LabelType.MIXED:
        return [value]
    if label_type is LabelType.BOOL:
        boolean = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
        return [] if boolean is None else [boolean]
    integer = _parse_integer(str(value))
    if label_type in (LabelType.INT, LabelType.UINT):
        return [integer] if integer is not None and bounds[0] <= integer <= bounds[1] else []
    if isinstance(value, bytes):
        return [value] if label_type is LabelType.BYTES else []
    texts: list[int | str] = [value]
    if is_from_text and integer is not None:
        texts = list(dict.fromkeys([str(value), *_list_integer_formats(integer)]))
    elif is_from_text and isinstance(value, bool):
        texts = [str(value), str(value).lower(), str(value).upper()]
    return [
        text.encode() if label_type is LabelType.BYTES else text
        for text in texts
        if isinstance(text, str)
    ]


def _parse_integer(text: str) -> int | None:
    """Return the integer that `text`, such as `3`, `3.0` or `1e+05`, equals exactly, if any."""
    if _NUMBER_PATTERN.fullmatch(text) and (number := Fraction(text)).is_integer():
        return int(number)
    return None


def _list_integer_formats(integer: int) -> list[str]:
    """Return the exact representations of `integer` in fixed-point and exponent notation."""
    texts = [str(integer)]
    for digit_count in range(1, _MAX_FRACTION_DIGITS + 1):
        texts.append(f"{integer}.{'0' * digit_count}")
        if len(str(abs(integer))) <= digit_count + 1 and abs(integer) < 2**53:
            texts.append(f"{integer:.{digit_count}e}")
    return texts

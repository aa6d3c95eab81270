"""Label types, flags and sort order, shared by sources, counting and output."""

from enum import Enum, IntEnum


class LabelType(Enum):
    """The type of a column's labels, unified over all of its files."""

    INT = "integer"  # includes integral floats
    UINT = "unsigned integer"  # a file has uint64 labels; other files may have negative ones
    BOOL = "boolean"
    TEXT = "text"
    BYTES = "bytes"
    MIXED = "mixed"  # Python objects with no common array type, such as [1, "1"]


class LabelFlag(IntEnum):
    """The special value that replaces the label of a row. Saved tables store values 0 to 2."""

    NONE = 0
    # Final flags, which are counted unchanged.
    NULL_CLUSTER = 1
    SINGLETON = 2
    # Intermediate flags, which the rules resolve before counting.
    NULL = 3
    NOISE = 4
    IGNORE = 5
    ABSENT = 6


class Singleton(Enum):
    """The sentinel label of items that a rule converted to singleton clusters."""

    SINGLETON = "singleton"

    def __repr__(self) -> str:
        return "SINGLETON"


SINGLETON = Singleton.SINGLETON

# None is the cluster of null labels.
type Label = int | bool | str | bytes | Singleton | None


def get_label_sort_key(label: Label) -> tuple[int, int | str | bytes]:
    """Return the key that orders labels: numbers, strings, bytes, null, then singletons."""
    if label is None or isinstance(label, Singleton):
        return (3 if label is None else 4, 0)
    return (1 if isinstance(label, str) else 2 if isinstance(label, bytes) else 0, label)

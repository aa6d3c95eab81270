"""The outcome of a requirement on a score, such as `pair_recall>=0.6`."""

from typing import NamedTuple


class RequirementOutcome(NamedTuple):
    """Whether one result satisfies one requirement.

    Attributes
    ----------
    expression : str
        The requirement, such as "pair_recall>=0.6".
    passed : bool
        False if the comparison is false, or if the score has no value.
    value : float or None
        The score, or None if it is undefined or cannot be computed.
    reason : str or None
        Why `value` is None.
    """

    expression: str
    passed: bool
    value: float | None
    reason: str | None = None

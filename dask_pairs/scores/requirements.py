"""Parses and checks requirements on scores, such as `pair_recall>=0.6`."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from dask_pairs.errors import DaskPairsError, InputError, UndefinedScoreError
from dask_pairs.model.requirement_outcome import RequirementOutcome
from dask_pairs.scores.base import Score
from dask_pairs.scores.registry import get_score

_OPERATORS: Mapping[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_EXPRESSION_PATTERN = re.compile(
    rf"\s*([\w-]+)\s*({'|'.join(_OPERATORS)})\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*",
    re.ASCII,
)


@dataclass(frozen=True)
class Requirement:
    """A comparison of a score with a constant."""

    expression: str
    score: Score
    operator_symbol: str
    bound: float

    @classmethod
    def from_expression(cls, expression: str) -> Self:
        """Raise InputError for invalid syntax, an unknown score or a bound outside its range."""
        if not (match := _EXPRESSION_PATTERN.fullmatch(str(expression))):
            raise InputError(
                f"A requirement is a score, one of {', '.join(_OPERATORS)}, and a number, such as "
                f"'pair_recall>=0.6', not {expression!r}. In a shell, it must be quoted."
            )
        name, symbol, number = match.groups()
        # Some scores are integers beyond the precision of a float.
        bound = int(number) if number.lstrip("+-").isdigit() else float(number)
        score = get_score(name)
        if not score.low <= bound <= score.high:
            raise InputError(f"{score.name} is in {score.interval}, which excludes {number}.")
        return cls("".join(match.groups()), score, symbol, bound)

    def check_score(
        self, compute_score: Callable[..., float], parameters: Mapping[str, object]
    ) -> RequirementOutcome:
        """Return the outcome for `compute_score`, the `score` method of a result."""
        arguments = self.score.select_arguments(parameters)
        try:
            value = compute_score(self.score.name, force_finite=False, **arguments)
        except UndefinedScoreError as error:
            # The second sentence suggests force_finite, which does not apply to a requirement.
            reason = str(error).partition(" Pass ")[0]
        except DaskPairsError as error:
            reason = str(error)
        else:
            passed = bool(_OPERATORS[self.operator_symbol](value, self.bound))
            return RequirementOutcome(self.expression, passed, value)
        return RequirementOutcome(self.expression, False, None, reason)


def parse_requirements(expressions: str | Iterable[str]) -> list[Requirement]:
    """Parse one expression or several. Raises as `Requirement.from_expression` does."""
    texts = [expressions] if isinstance(expressions, str) else expressions
    return [Requirement.from_expression(text) for text in texts]

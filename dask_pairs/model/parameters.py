"""The parameters of the public functions, which derive from the option declarations.

A type checker reads a function's signature from the constructor of its dataclass.
"""

from annotationlib import type_repr
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any, cast

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.option_declaration import (
    OptionGroup,
    declare_option,
    get_choices,
    list_options,
)
from dask_pairs.model.options import (
    OPTION_GROUPS,
    InputOptions,
    LabelInput,
    OutputOptions,
    Resources,
    Rules,
)

type Candidates = Iterable[LabelInput] | Mapping[str, LabelInput]

_OUTPUT_OPTIONS = {option.name for option, _ in list_options(OutputOptions)}
# The options of `evaluate` that each other function does not support.
CONTINGENCY_EXCLUDED_OPTIONS = {*_OUTPUT_OPTIONS, "by", "weight"}
SWEEP_EXCLUDED_OPTIONS = {*CONTINGENCY_EXCLUDED_OPTIONS, "count", "by_position"}
PAIRWISE_EXCLUDED_OPTIONS = {
    *CONTINGENCY_EXCLUDED_OPTIONS,
    *("pred_data", "on", "pred_on", "unmatched", "pred_format"),
    *("truth_no_header", "pred_no_header", "truth_noise", "truth_ignore"),
}


@dataclass(frozen=True, eq=False, repr=False)
class ContingencyParameters(Resources, Rules, InputOptions):
    truth: LabelInput
    pred: LabelInput


@dataclass(frozen=True, eq=False, repr=False)
class EvaluateParameters(OutputOptions, ContingencyParameters): ...


@dataclass(frozen=True, eq=False, repr=False)
class CompareParameters(OutputOptions, Resources, Rules, InputOptions):
    truth: LabelInput
    preds: Candidates


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseParameters(Resources, Rules, InputOptions):
    columns: Candidates


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SweepParameters(ContingencyParameters):
    thresholds: Iterable[float] | None = declare_option(
        None, "Score only these thresholds, rather than each at which the clustering changes."
    )


def expand_keywords[**P, R](
    constructor: Callable[P, OptionGroup], exclude: Container[str] = ()
) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Return a decorator that expands `**keywords` to the options of the dataclass `constructor`.

    It updates the signature, and replaces `{keywords}` in the docstring with numpydoc entries.
    """

    def decorate(function: Any) -> Any:
        original_signature = signature(function)
        *parameters, _ = original_signature.parameters.values()
        entries = []
        for option, spec in list_options(cast("type[OptionGroup]", constructor)):
            name, default = option.name, option.default
            if name not in exclude:
                parameters.append(
                    Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=option.type)
                )
                type_text = " or ".join(map(repr, get_choices(option))) or type_repr(option.type)
                entries.append(f"{name} : {type_text}, default {default!r}\n    {spec.help}")
        function.__signature__ = original_signature.replace(parameters=parameters)
        function.__doc__ = (function.__doc__ or "").replace("{keywords}", "\n".join(entries))
        return function

    return decorate


_DEFAULTS = {option.name: option.default for option, _ in list_options(*OPTION_GROUPS)}


def reject_options(
    keywords: Mapping[str, object], excluded_names: Container[str], function_name: str
) -> None:
    """Raise InputError if `keywords` sets one of `excluded_names` to a non-default value."""
    for name, value in keywords.items():
        if name in excluded_names and value is not None and value is not _DEFAULTS[name]:
            raise InputError(
                t"{OptionName(name)} is an option of evaluate, not of {function_name}."
            )

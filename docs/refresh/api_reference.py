"""Generates the API reference from the signatures and numpydoc docstrings of the package."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import cached_property
from textwrap import fill

import dask_pairs as dp
from dask_pairs.model.option_declaration import get_choices, list_options
from dask_pairs.model.options import OPTION_GROUPS
from docs.refresh.markdown import format_code_list, format_table

_JOB_FUNCTIONS = [dp.evaluate, dp.compare, dp.sweep, dp.pairwise, dp.contingency]
_OPTIONS = {option.name: (option, spec) for option, spec in list_options(*OPTION_GROUPS)}
_ENTRY_PATTERN = re.compile(r"^(\S.*?)(?: : (.*))?\n((?: +.*\n?)*)", re.MULTILINE)
# Members that other modules of the package use, but that are not part of the API.
_INTERNAL_MEMBERS = {
    "Contingency": {"items", "to_coded_table", "values"},
    "Curve": {"count_pairs"},
    "Edges": {"columns", "sign", "value_column"},
    "Result": {"sample"},
}
_TABLE_HEADERS = {"Parameters": "Parameter", "Attributes": "Attribute"}


def render_api_reference() -> str:
    exports = [getattr(dp, name) for name in dp.__all__]
    functions = dict.fromkeys([*_JOB_FUNCTIONS, *filter(inspect.isfunction, exports)])
    exceptions = [cls for cls in filter(inspect.isclass, exports) if issubclass(cls, Exception)]
    classes = [cls for cls in filter(inspect.isclass, exports) if cls not in exceptions]
    sections = [
        "## Functions",
        *(_render_function(function, function.__name__, "###") for function in functions),
        "## Keywords",
        _render_keywords(),
        *map(_render_class, dict.fromkeys([dp.Result, dp.Comparison, *classes])),
        "## metrics",
        _render_metrics(),
        "## Exceptions",
        format_table(
            ["Exception", "Bases", "Description"],
            [
                (
                    f"`{cls.__name__}`",
                    format_code_list(base.__name__ for base in cls.__bases__),
                    _get_summary(cls),
                )
                for cls in exceptions
            ],
        ),
    ]
    return "\n\n".join(sections)


def _get_summary(member: object) -> str:
    return (inspect.getdoc(member) or "").partition("\n\n")[0]


def _format_call(function: Callable, name: str) -> str:
    """Return the signature without annotations, and with `**keywords` for the job options."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
        and not (function in _JOB_FUNCTIONS and parameter.name in _OPTIONS)
    ]
    if function in _JOB_FUNCTIONS:
        parameters.append(inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD))
    call = f"`{name}{inspect.Signature(parameters)}`"
    return re.sub(r"<class '(.+?)'>", r"\1", call)


def _render_docstring(member: object) -> Iterator[str]:
    description, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.getdoc(member) or "")
    yield re.sub(r"(?ms)^>>> .*", "```pycon\n\\g<0>\n```", description)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = _ENTRY_PATTERN.findall(body + "\n")
        if title in _TABLE_HEADERS:
            rows = [
                (format_code_list(names.split(", ")), type_text, text.strip())
                for names, type_text, text in entries
                if not (member in _JOB_FUNCTIONS and names in _OPTIONS)
            ]
            yield format_table([_TABLE_HEADERS[title], "Type", "Description"], rows)
        elif title in ("Returns", "Raises"):
            yield "\n".join(
                fill(f"- {title} `{name}`: {' '.join(text.split())}", 100, subsequent_indent="  ")
                for name, _, text in entries
            )
        else:
            yield f"```pycon\n{body}\n```" if title == "Examples" else body


def _render_function(function: Callable, name: str, heading_marker: str) -> str:
    parts = [f"{heading_marker} {name}", _format_call(function, name), *_render_docstring(function)]
    return "\n\n".join(parts)


def _render_keywords() -> str:
    accepted_names = {
        function.__name__: inspect.signature(function).parameters for function in _JOB_FUNCTIONS
    }
    rows = [
        (
            f"`{name}`",
            f"`{option.default!r}`",
            f"{spec.help} One of {format_code_list(map(repr, choices))}."
            if (choices := get_choices(option))
            else spec.help,
            format_code_list(key for key, names in accepted_names.items() if name not in names),
        )
        for name, (option, spec) in _OPTIONS.items()
    ]
    return format_table(["Keyword", "Default", "Description", "Not in"], rows)


def _render_class(cls: type) -> str:
    """Return the section of `cls`. A method that it shares with `Result` is described there."""
    parts, summary_rows, details = [f"## {cls.__name__}", *_render_docstring(cls)], [], []
    if cls in (dp.Edges, dp.ClusteringMetric):
        parts.insert(1, _format_call(cls, cls.__name__))
    shared_names = []
    for name, member in _list_members(cls):
        if cls is not dp.Result and member is inspect.getattr_static(dp.Result, name, None):
            shared_names.append(name)
        elif not inspect.isfunction(member):
            summary_rows.append((f"`{name}`", inspect.getdoc(member) or ""))
        elif "\n---" in (docstring := inspect.getdoc(member) or ""):
            details.append(_render_function(getattr(cls, name), f"{cls.__name__}.{name}", "###"))
        else:
            summary_rows.append((_format_call(getattr(cls, name), name), docstring))
    if summary_rows:
        parts.append(format_table(["Member", "Description"], summary_rows))
    if shared_names:
        parts.append(f"As in [`Result`](#result): {format_code_list(shared_names)}.")
    return "\n\n".join([*parts, *details])


def _list_members(cls: type) -> Iterator[tuple[str, object]]:
    """Yield the public methods and properties of `cls` that its docstring does not list."""
    entries = _ENTRY_PATTERN.findall(f"{inspect.getdoc(cls)}\n")
    omitted_names = {name for names, _, _ in entries for name in names.split(", ")}
    omitted_names |= _INTERNAL_MEMBERS.get(cls.__name__, set())
    for name, member in inspect.getmembers_static(cls):
        member = getattr(member, "__func__", member)
        function = member.fget if isinstance(member, property) else member
        if (
            (inspect.isfunction(function) or isinstance(member, cached_property))
            and function.__module__.startswith("dask_pairs")
            and not name.startswith("_")
            and name not in omitted_names
            # migrating.md lists the metric methods of `ClusteringMetric`.
            and (cls is not dp.ClusteringMetric or name.startswith("get_"))
        ):
            yield name, member


def _render_metrics() -> str:
    rows = [
        (_format_call(function, name), _get_summary(function))
        for name, function in inspect.getmembers(dp.metrics, inspect.isfunction)
        if function.__module__ == dp.metrics.__name__ and not name.startswith("_")
    ]
    return f"{_get_summary(dp.metrics)}\n\n{format_table(['Function', 'Description'], rows)}"

"""The signatures, docstrings and validation that derive from the option declarations."""

import doctest
from inspect import Parameter, signature

import pytest

import dask_pairs as dp
from dask_pairs import api
from dask_pairs.model.option_declaration import list_options
from dask_pairs.model.options import DATASET_OPTIONS, OPTION_GROUPS, Options

INTERVAL_OPTIONS = ("truth_sample", "confidence", "baseline")
DEFAULTS = {option.name: option.default for option, _ in list_options(*OPTION_GROUPS)}


@pytest.mark.parametrize(
    ("function", "excluded_names"),
    [
        (dp.evaluate, ()),
        (dp.compare, ()),
        (dp.contingency, ("by", "weight", "explain", "keep", *DATASET_OPTIONS, *INTERVAL_OPTIONS)),
    ],
)
def test_signature_and_docstring_list_every_keyword(function, excluded_names):
    _, _, *keywords = signature(function).parameters.values()
    expected = {name: value for name, value in DEFAULTS.items() if name not in excluded_names}
    assert {keyword.name: keyword.default for keyword in keywords} == expected
    for keyword in keywords:
        assert keyword.kind is Parameter.KEYWORD_ONLY
        assert keyword.annotation is not Parameter.empty
        assert f"\n{keyword.name} : " in function.__doc__


def test_docstring_examples_pass():
    assert doctest.testmod(api) == (0, 6)


def test_engine_config_is_absent_from_signature_and_run_options():
    from_keywords = Options.from_keywords
    assert from_keywords({"engine_config": "config"}).resources.engine_config == "config"
    assert "engine_config" not in signature(dp.evaluate).parameters
    assert dp.evaluate([0], [0], engine_config=None, threads=1).run.options == {"threads": 1}


@pytest.mark.parametrize("name", ["thread", "ignores_indexes"])
def test_unknown_keyword_raises_type_error(name):
    with pytest.raises(TypeError, match=name):
        dp.evaluate([0], [0], **{name: 1})


@pytest.mark.parametrize(
    ("name", "value"), [("threads", 0), ("explain", 1.5), ("nulls", "skip"), ("timeout", -1)]
)
def test_invalid_value_error_names_option_and_value(name, value):
    with pytest.raises(dp.InputError, match=f"^{name} must be .*, not {value!r}"):
        dp.evaluate([0], [0], **{name: value})


def test_every_public_name_is_importable():
    assert {"InputError", "LimitError", "ClusterError"} <= set(dp.__all__)
    assert [name for name in dp.__all__ if not hasattr(dp, name)] == []

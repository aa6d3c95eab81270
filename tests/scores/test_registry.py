import subprocess
import sys
from math import inf, isnan, nan

import numpy as np
import pytest

from dask_pairs.errors import InputError
from dask_pairs.model.summary import Summary
from dask_pairs.scores import DISPLAY_SCORES, REGISTRY, get_score, select_scores
from tests.helpers.exact_scores import compute_scores
from tests.helpers.oracle import compute_expected_summary

SUMMARY = compute_expected_summary({(0, 0): 2, (1, 1): 2, (2, 1): 1, (2, 2): 1})
ONE_CLUSTER = compute_expected_summary({(0, 0): 4})


def get_names(scores):
    return [score.name for score in scores]


def test_get_score_resolves_aliases_case_insensitively():
    for score in REGISTRY.values():
        for alias in score.name, *score.aliases:
            assert get_score(alias) is get_score(alias.swapcase()) is score


def test_unknown_name_error_suggests_close_matches():
    with pytest.raises(InputError, match=r"'hubert_gama'\. Did you mean hubert_gamma"):
        get_score("hubert_gama")
    with pytest.raises(InputError, match="dask-pairs scores"):
        get_score(3)


def test_select_scores_expands_defaults_all_and_lists():
    non_default_names = set(get_names(select_scores("all"))) - set(get_names(select_scores(None)))
    matching_names = {name for name, score in REGISTRY.items() if score.family == "matching"}
    assert non_default_names == {"adjusted_mutual_info", *matching_names}
    excluded_names = set(REGISTRY) - set(get_names(select_scores("all")))
    assert excluded_names == set(get_names(select_scores("MNS,EnS,GAS,GPS,TauS")))
    assert get_names(select_scores("SS1S, ari,sokal_sneath1")) == ["sokal_sneath1", "adjusted_rand"]
    assert get_names(select_scores(["SS1S,ari,", "rand"])) == [
        "sokal_sneath1",
        "adjusted_rand",
        "rand",
    ]
    assert select_scores(iter(["all", "GAS"])) == [*select_scores("all"), get_score("GAS")]
    assert {"hubert_gamma", "sokal_sneath1", "sokal_sneath2"} <= set(DISPLAY_SCORES)
    assert all(REGISTRY[name].default for name in DISPLAY_SCORES)


def test_parameters_are_passed_only_to_accepting_scores():
    scores = select_scores("pair_f,nmi,rand")
    default_values = compute_scores(scores, SUMMARY).values
    custom_values = compute_scores(scores, SUMMARY, beta=np.int32(2), average_method="max").values
    assert custom_values["pair_f"] == 0.625
    assert custom_values["normalized_mutual_info"] < default_values["normalized_mutual_info"]
    assert custom_values["rand"] == default_values["rand"]


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("rand", {"beta": 2}, "applies to pair_f, v_measure"),
        ("pair_f", {"gamma": 2}, "No score takes 'gamma'"),
        *(("pair_f", {"beta": beta}, "beta must be") for beta in (-1, nan, inf, "2", None)),
        ("nmi", {"average_method": "mean"}, "min, geometric, arithmetic, max"),
        ("rand", {"finite_value": "none"}, "must be a number"),
    ],
)
def test_invalid_parameter_raises_input_error(name, parameters, message):
    with pytest.raises(InputError, match=message):
        compute_scores(select_scores(name), SUMMARY, **parameters)


def test_undefined_scores_are_replaced_and_recorded():
    score_values = compute_scores(select_scores("HGS,rand"), ONE_CLUSTER, finite_value=-7)
    assert score_values.values == {"hubert_gamma": -7.0, "rand": 1.0}
    assert score_values.undefined == {
        "hubert_gamma": "either side is one cluster or all singletons"
    }
    assert isnan(
        compute_scores(select_scores("HGS"), ONE_CLUSTER, finite_value=nan).values["hubert_gamma"]
    )


@pytest.mark.parametrize("error_type", [ValueError, ZeroDivisionError])
def test_undefined_scores_raise_without_force_finite(error_type):
    with pytest.raises(error_type):
        compute_scores(select_scores("HGS"), ONE_CLUSTER, force_finite=False, skip_unavailable=True)


def test_empty_summary_raises_input_error():
    with pytest.raises(InputError, match="no items"):
        compute_scores(select_scores("adjusted_rand"), Summary())


def test_scores_package_imports_no_engine_dependency():
    code = "import sys, dask_pairs.scores; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "numba", "pyarrow", "scipy", "dask_pairs.result"} & set(imported_modules)


@pytest.mark.parametrize(
    ("name", "expected_suggestions"),
    [("F1", ["pair_f", "bcubed_f"]), ("recall", ["pair_recall", "bcubed_recall"])],
)
def test_ambiguous_score_name_error_suggests_each_variant(name, expected_suggestions):
    with pytest.raises(InputError) as error:
        get_score(name)
    assert all(suggestion in str(error.value) for suggestion in expected_suggestions)

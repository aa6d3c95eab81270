import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from dask_pairs.comparison import Comparison
from dask_pairs.errors import DaskPairsError, InputError
from dask_pairs.scores import REGISTRY
from tests.helpers.sample_results import (
    LARGE_COUNT_CELLS,
    ONE_CLUSTER_CELLS,
    SMALL_CELLS,
    DictTable,
    create_comparison,
    create_edge_case_result,
    create_result,
)


def test_score_accepts_name_alias_and_parameters():
    result = create_result(SMALL_CELLS)
    assert (result.n, result.pairs, result.cells) == (6, (2, 1, 2, 10), 4)
    assert result.score("sokal_sneath1") == result.score("SS1S") == 0.25
    assert result.score("pair_f", beta=2) == pytest.approx(10 / 16)
    assert result.score("hubert_gamma_raw") == 15 * 2 - 3 * 4


@pytest.mark.parametrize("name", ["all", "ari,rand", "jacard"])
def test_score_rejects_unknown_or_multiple_names(name):
    with pytest.raises(InputError, match="no score named"):
        create_result(SMALL_CELLS).score(name)


def test_scores_preserve_requested_names_and_order():
    scores = create_result(SMALL_CELLS).scores(["SS1S", "rand", "sokal_sneath1"])
    assert list(scores.items()) == [("SS1S", 0.25), ("rand", 0.8), ("sokal_sneath1", 0.25)]
    assert list(create_result(SMALL_CELLS).scores("JS, rand")) == ["JS", "rand"]


def test_scores_default_to_registry_defaults():
    assert list(create_result(SMALL_CELLS).scores()) == [
        name for name, score in REGISTRY.items() if score.default
    ]


def test_scores_all_omits_matching_scores_without_table():
    assert "adjusted_mutual_info" in create_result(SMALL_CELLS).scores("all")
    assert "matching_accuracy" not in create_result(SMALL_CELLS).scores("all")
    assert (
        create_result(SMALL_CELLS, table=DictTable(SMALL_CELLS)).scores("all")["matching_accuracy"]
        == 5 / 6
    )
    with pytest.raises(DaskPairsError, match="table"):
        create_result(SMALL_CELLS).scores(["matching_accuracy"])


def test_undefined_score_returns_finite_value_or_raises():
    result = create_result(ONE_CLUSTER_CELLS)
    assert "hubert_gamma" in result.undefined
    assert create_result(SMALL_CELLS).undefined == []
    assert result.score("hubert_gamma") == 0.0
    assert result.scores(["HGS"], finite_value=-9) == {"HGS": -9.0}
    with pytest.raises(ZeroDivisionError, match="one cluster"):
        result.score("hubert_gamma", force_finite=False)


def test_cluster_statistics_match_cluster_sizes():
    result = create_result(SMALL_CELLS)
    assert result.truth_clusters == (3, 0, 2, {2: 3})
    assert result.pred_clusters == (3, 1, 3, {1: 1, 2: 1, 3: 1})
    assert list(result.pred_clusters.sizes) == [1, 2, 3]


def test_result_is_frozen_and_picklable():
    result = create_edge_case_result()
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(FrozenInstanceError):
        result.rules = {}


def test_repr_shows_undefined_scores_and_rule_counts():
    result = create_result(ONE_CLUSTER_CELLS, rules={"pred_noise": 1200})
    assert repr(result) == (
        "<Result n=6 clusters=3/1 hubert_gamma=undefined adjusted_rand=0.0000 pred_noise=1,200>"
    )
    for text in str(result), result._repr_html_():
        assert "undefined" in text
        assert "1,200" in text
    assert f"'perfect': {create_comparison()['perfect']!r}" in repr(create_comparison())


def test_notebook_view_escapes_labels():
    for results in create_edge_case_result(), Comparison({"<i>": create_edge_case_result()}):
        html = results._repr_html_()
        assert "&lt;script&gt;" in html
        assert not any(tag in html for tag in ("<script", "<i>", "<b>", "\x1b"))


def test_to_arrow_has_one_row_per_candidate():
    table = create_comparison().to_arrow(["ari", "HGS"])
    assert table["candidate"].to_pylist() == ["lumped", "=middling", "perfect"]
    assert table["yy"].type == pa.int64()
    assert table["ari"].to_pylist() == pytest.approx([0, 4 / 9, 1])
    assert table["undefined"].to_pylist() == [["HGS"], [], []]
    assert table["pred_noise"].to_pylist() == [77, None, None]


def test_to_arrow_preserves_counts_beyond_int64():
    result = create_result(LARGE_COUNT_CELLS)
    row = Comparison(large=result, small=create_result(SMALL_CELLS)).to_arrow().to_pylist()[0]
    assert row["yy"] == Decimal(result.pairs.yy)
    assert row["hubert_gamma_raw"] == Decimal(result.score("hubert_gamma_raw"))


def test_scores_json_and_save_import_no_optional_library(tmp_path):
    script = """
import sys
from dask_pairs.loading import load
from tests.helpers.sample_results import SMALL_CELLS, create_result, render_output
result = create_result(SMALL_CELLS)
result.save(sys.argv[1])
assert load(sys.argv[1]).scores() and render_output(result, "json") and repr(result)
print(*{"rich", "pyarrow", "matplotlib", "jinja2", "dask", "numba"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, str(tmp_path / "result.json")]
    assert subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2]).split() == []


@pytest.mark.parametrize("method_name", ["find_best_matches", "to_pandas"])
def test_dataframe_method_without_pandas_names_the_extra(method_name, monkeypatch):
    result = create_result(SMALL_CELLS)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(DaskPairsError, match=rf"{method_name} needs pandas.*\[pandas\]"):
        getattr(result, method_name)()

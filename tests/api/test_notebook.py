"""pandas and Matplotlib output, and pandas candidates."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import dask_pairs as dp

DATA = pd.DataFrame(
    {"truth": [0, 0, 1, 1, 2, 2], "a": [0, 0, 1, 1, 1, 2], "b": [7] * 6, "by": [1, 1, 1, 2, 2, 2]}
)


def test_compare_accepts_an_index_and_a_dataframe():
    expected = dp.compare("truth", ["a", "b"], data=DATA)
    assert dp.compare("truth", DATA.columns[1:3], data=DATA) == expected
    assert dp.compare(DATA["truth"], DATA[["a", "b"]]) == expected
    with pytest.raises(dp.InputError, match="listed twice"):
        dp.compare(DATA["truth"], DATA[["a", "a"]])


def test_to_pandas_has_a_row_for_each_result():
    comparison = dp.compare("truth", ["a", "b"], data=DATA, by="by")
    result = pickle.loads(pickle.dumps(comparison["a"]))
    assert result.to_pandas("ari")["ari"].tolist() == [result.score("ari")]
    assert comparison.to_pandas()["ny"].to_dict() == {"a": 2, "b": 12}
    assert result.slices.to_pandas()["yy"].to_dict() == {1: 1, 2: 0}


def test_plot_draws_a_bar_for_each_score():
    comparison = dp.compare("truth", ["a", "b"], data=DATA, by="by")
    expected_lengths = [(comparison, [0.5, 0.2]), (comparison["a"], [0.5])]
    for results, expected in [*expected_lengths, (comparison["a"].slices, [1.0, 0.0])]:
        axes = Figure().add_subplot()
        assert results.plot("pair_precision", ax=axes) is axes
        assert [bar.get_width() for bar in axes.patches] == expected


def test_curve_converts_to_pandas_and_plots():
    truth = {"id": [1, 2, 3], "entity": ["a", "a", "b"]}
    pairs = {"l": [1, 2], "r": [2, 3], "p": [0.9, 0.4]}
    curve = dp.sweep("entity", dp.Edges("l", "r", "p"), data=truth, pred_data=pairs, on="id")
    pd.testing.assert_frame_equal(curve.to_pandas(), curve.to_arrow().to_pandas())
    (line,) = curve.plot("pair_precision").lines
    assert line.get_xydata().tolist() == [[0.9, 1.0], [0.4, 1 / 3]]


@pytest.mark.parametrize("side", ["truth", "pred"])
def test_best_matches_equal_brute_force(side):
    labels, other_labels = np.random.default_rng(0).integers(-1, 12, (2, 80)).tolist()
    other_labels = [
        -1 if label == 3 else other_label
        for label, other_label in zip(labels, other_labels, strict=True)
    ]
    sides = (labels, other_labels) if side == "truth" else (other_labels, labels)
    expected = []
    for label in sorted(set(labels) - {-1}):
        members = [
            other_label
            for item_label, other_label in zip(labels, other_labels, strict=True)
            if item_label == label
        ]
        overlaps = Counter(
            other_label for other_label in sorted(members) if other_label != -1
        ).most_common(1)
        expected.append([label, len(members), *(overlaps or [(dp.SINGLETON, 1)])[0]])
    result = dp.evaluate(*sides, truth_noise=-1, pred_noise=-1)
    assert result.find_best_matches(side).to_numpy().tolist() == expected

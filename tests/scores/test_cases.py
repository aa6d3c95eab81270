"""Contingency tables with known scores."""

import pytest

from tests.helpers.exact_scores import compute_from_cells, convert_matrix_to_cells
from tests.helpers.oracle import compute_expected_summary

IRIS = [[50, 0, 0], [0, 48, 2], [0, 14, 36]]

# name: (table, (yy, yn, ny, nn), scores)
CASES = {
    "one item moved": (
        [[2, 0, 0], [0, 2, 0], [0, 1, 1]],
        (2, 1, 2, 10),
        {
            "rand": 0.8,
            "adjusted_rand": 0.4444444444444444,
            "hubert_gamma": 0.45226701686664544,
            "sokal_sneath1": 0.25,
            "sokal_sneath2": 0.8888888888888888,
            "jaccard": 0.4,
            "fowlkes_mallows": 0.5773502691896257,
            "pair_precision": 0.5,
            "pair_recall": 0.6666666666666666,
            "mutual_info": 0.7803552045207033,
            "normalized_mutual_info": 0.7396673768007591,
            "variation_of_information": 0.5493061443340549,
            "bcubed_precision": 0.7777777777777778,
            "bcubed_recall": 0.8333333333333334,
            "hubert_gamma_raw": 18,
        },
    ),
    "worse than chance": (
        [[2, 1], [1, 1]],
        (1, 3, 3, 3),
        {
            "rand": 0.4,
            "adjusted_rand": -0.25,
            "hubert_gamma": -0.25,
            "sokal_sneath1": 0.07692307692307693,
            "sokal_sneath2": 0.5714285714285714,
            "jaccard": 0.14285714285714285,
            "fowlkes_mallows": 0.25,
            "pair_precision": 0.25,
            "pair_recall": 0.25,
            "mutual_info": 0.01384429380839062,
            "normalized_mutual_info": 0.020570659450693016,
            "variation_of_information": 1.3183347464017316,
            "bcubed_precision": 0.5333333333333333,
            "bcubed_recall": 0.5333333333333333,
            "hubert_gamma_raw": -6,
        },
    ),
    "a textbook's purity example": (
        [[5, 1, 2], [1, 4, 0], [0, 1, 3]],
        (20, 24, 20, 72),
        {
            "rand": 0.6764705882352942,
            "adjusted_rand": 0.242914979757085,
            "hubert_gamma": 0.24349237677883698,
            "sokal_sneath1": 0.18518518518518517,
            "sokal_sneath2": 0.8070175438596491,
            "jaccard": 0.3125,
            "fowlkes_mallows": 0.4767312946227962,
            "pair_precision": 0.5,
            "pair_recall": 0.45454545454545453,
            "mutual_info": 0.3919366205725908,
            "normalized_mutual_info": 0.36456177185718985,
            "variation_of_information": 1.3663062391439615,
            "bcubed_precision": 0.5843137254901961,
            "bcubed_recall": 0.5676470588235294,
            "purity": 0.7058823529411765,
        },
    ),
    "b-cubed is not swapped": (
        [[5, 0], [0, 2], [0, 5]],
        (21, 0, 10, 35),
        {
            "rand": 0.8484848484848485,
            "adjusted_rand": 0.6901408450704225,
            "hubert_gamma": 0.7258661863112977,
            "sokal_sneath1": 0.5121951219512195,
            "sokal_sneath2": 0.9180327868852459,
            "jaccard": 0.6774193548387096,
            "fowlkes_mallows": 0.8230548917531015,
            "pair_precision": 0.6774193548387096,
            "pair_recall": 1.0,
            "mutual_info": 0.6791932659915257,
            "normalized_mutual_info": 0.7955984133996866,
            "variation_of_information": 0.34899059334140003,
            "bcubed_precision": 0.7619047619047619,
            "bcubed_recall": 1.0,
        },
    ),
    "iris": (
        IRIS,
        (3075, 600, 744, 6756),
        {
            "rand": 0.8797315436241611,
            "adjusted_rand": 0.7302382722834697,
            "hubert_gamma": 0.730543478881229,
            "sokal_sneath1": 0.5335762623633524,
            "sokal_sneath2": 0.9360182804912882,
            "jaccard": 0.6958587915818059,
            "fowlkes_mallows": 0.8208080729114153,
            "pair_precision": 0.805184603299293,
            "pair_recall": 0.8367346938775511,
            "mutual_info": 0.8255910976103357,
            "normalized_mutual_info": 0.7581756800057784,
            "variation_of_information": 0.5266536794516564,
            "bcubed_precision": 0.830220713073005,
            "bcubed_recall": 0.84,
            "normalized_pivoted_accuracy": 0.84,
            "normalized_clustering_accuracy": 0.84,
        },
    ),
    "products exceed 2**63": (
        [[40000, 10000], [10000, 40000]],
        (1699950000, 800000000, 800000000, 1700000000),
        {
            "rand": 0.6799967999679997,
            "adjusted_rand": 0.3599935998719974,
            "hubert_gamma": 0.3599935998719974,
            "sokal_sneath1": 0.3469321115521587,
            "sokal_sneath2": 0.8095215419231181,
            "jaccard": 0.5151441688510432,
            "fowlkes_mallows": 0.6799935998719975,
            "pair_precision": 0.6799935998719975,
            "pair_recall": 0.6799935998719975,
            "mutual_info": 0.19274475702175742,
            "normalized_mutual_info": 0.27807190511263763,
            "variation_of_information": 1.0008048470763757,
            "bcubed_precision": 0.68,
            "bcubed_recall": 0.68,
        },
    ),
    "independent at 10**10": (
        [[2500000000, 2500000000], [2500000000, 2500000000]],
        (12499999995000000000, 12500000000000000000, 12500000000000000000, 12500000000000000000),
        {
            "rand": 0.49999999995,
            "adjusted_rand": -1.0000000002e-10,
            "hubert_gamma": -1.0000000002e-10,
            "sokal_sneath1": 0.199999999936,
            "sokal_sneath2": 0.6666666666222222,
            "jaccard": 0.3333333332444444,
            "fowlkes_mallows": 0.4999999999,
            "pair_precision": 0.4999999999,
            "pair_recall": 0.4999999999,
            "mutual_info": 0.0,
            "normalized_mutual_info": 0.0,
            "variation_of_information": 1.3862943611198906,
            "bcubed_precision": 0.5,
            "bcubed_recall": 0.5,
        },
    ),
    "identical at 6.2e9": (
        [[3100000000, 0], [0, 3100000000]],
        (9609999996900000000, 0, 0, 9610000000000000000),
        {
            "rand": 1.0,
            "adjusted_rand": 1.0,
            "hubert_gamma": 1.0,
            "sokal_sneath1": 1.0,
            "sokal_sneath2": 1.0,
            "jaccard": 1.0,
            "fowlkes_mallows": 1.0,
            "pair_precision": 1.0,
            "pair_recall": 1.0,
            "mutual_info": 0.6931471805599453,
            "normalized_mutual_info": 1.0,
            "variation_of_information": 0.0,
            "bcubed_precision": 1.0,
            "bcubed_recall": 1.0,
        },
    ),
    "entropies cancel at 10**12": (
        [[999999999991, 2], [3, 4]],
        (499999999990500000000055, 1999999999994, 2999999999981, 3999999999970),
        {
            "rand": 0.99999999999,
            "adjusted_rand": 0.6153846153790532,
            "hubert_gamma": 0.6172133998428128,
            "sokal_sneath1": 0.99999999998,
            "sokal_sneath2": 0.999999999995,
            "jaccard": 0.99999999999,
            "fowlkes_mallows": 0.999999999995,
            "pair_precision": 0.999999999994,
            "pair_recall": 0.999999999996,
            "mutual_info": 1.0037946527656045e-10,
            "normalized_mutual_info": 0.577173197550042,
            "variation_of_information": 1.470724160951522e-10,
            "bcubed_precision": 0.9999999999913334,
            "bcubed_recall": 0.9999999999925714,
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_match_known_values(case):
    matrix, pairs, scores = CASES[case]
    cells = convert_matrix_to_cells(matrix)
    assert compute_expected_summary(cells).pairs == pairs
    for name, expected in scores.items():
        tolerance = 0 if expected in (0, 1) else 1e-12
        assert compute_from_cells(name, cells) == pytest.approx(expected, rel=tolerance, abs=0), (
            name
        )


def test_iris_scores_match_genieclust_to_7_digits():
    assert (
        round(compute_from_cells("adjusted_mutual_info", convert_matrix_to_cells(IRIS)), 7)
        == 0.7551192
    )
    assert (
        round(compute_from_cells("pair_sets_index", convert_matrix_to_cells(IRIS)), 7) == 0.7568238
    )

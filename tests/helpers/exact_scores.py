"""Reference implementations of the scores from their definitions, in exact or 120-digit math."""

from collections import Counter
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from itertools import permutations
from math import comb
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

from dask_pairs.model.summary import CodedTable
from dask_pairs.scores import ScoreSelection, get_score
from tests.helpers.oracle import compute_expected_summary, group_cells_by_cluster

DECIMAL_CONTEXT = Context(prec=120)


def create_table_strategy(counts, cluster_count=4):
    codes = st.integers(0, cluster_count - 1)
    return st.dictionaries(st.tuples(codes, codes), counts, min_size=1, max_size=3 * cluster_count)


SMALL_TABLES = create_table_strategy(st.integers(1, 6))
# Tables that mix very large and very small cells cause cancellation.
ANY_SIZE_TABLES = SMALL_TABLES | create_table_strategy(
    st.integers(1, 3) | st.integers(1, 2**58) | st.integers(10**12, 10**12 + 2)
)


def convert_matrix_to_cells(matrix):
    return {(i, j): count for i, row in enumerate(matrix) for j, count in enumerate(row) if count}


def expand_cells_to_labels(cells):
    items = list(Counter(cells).elements())
    return [truth for truth, _ in items], [pred for _, pred in items]


def create_table(cells):
    truth, pred = np.array(list(cells), np.int64).T
    counts = np.array(list(cells.values()), np.int64)
    coded_table = CodedTable(truth, pred, counts, range(truth.max() + 1), range(pred.max() + 1))
    return SimpleNamespace(to_coded_table=lambda: coded_table)


def compute_scores(
    scores,
    summary,
    table=None,
    *,
    force_finite=True,
    finite_value=0.0,
    skip_unavailable=False,
    **parameters,
):
    """Compute `scores`, keyed by canonical name."""
    names = [score.name for score in scores]
    selection = ScoreSelection(names, force_finite, finite_value, parameters)
    return selection.compute(summary, table, skip_unavailable=skip_unavailable)


def compute_from_summary(score, summary, table=None, **parameters):
    score_values = compute_scores([score], summary, table, force_finite=False, **parameters)
    return score_values.values[score.name]


def compute_from_cells(name, cells, **parameters):
    """Return the package's value of the score `name` for the table `cells`."""
    return compute_from_summary(
        get_score(name), compute_expected_summary(cells), create_table(cells), **parameters
    )


def compute_marginals(cells):
    return [
        {
            label: sum(overlap_sizes.values())
            for label, overlap_sizes in group_cells_by_cluster(cells, side).items()
        }
        for side in (0, 1)
    ]


def compute_pair_scores(cells):
    """Return the pair scores by name, with None where a denominator is zero."""
    rows, columns = compute_marginals(cells)
    with localcontext(DECIMAL_CONTEXT):
        yy, p, q, t = (
            Decimal(sum(comb(size, 2) for size in sizes))
            for sizes in (cells.values(), rows.values(), columns.values(), [sum(rows.values())])
        )
        yn, ny, nn = p - yy, q - yy, t - p - q + yy
        quotients = {
            "hubert_gamma_raw": (yy * nn - yn * ny, 1),
            "hubert_gamma": (yy * nn - yn * ny, (p * q * (nn + yn) * (nn + ny)).sqrt()),
            "sokal_sneath1": (yy, yy + 2 * (yn + ny)),
            "sokal_sneath2": (yy + nn, yy + nn + (yn + ny) / 2),
            "jaccard": (yy, t - nn),
            "dice": (2 * yy, 2 * yy + yn + ny),
            "rogers_tanimoto": (yy + nn, t + yn + ny),
            "fowlkes_mallows": (yy, (p * q).sqrt()),
            "adjusted_fowlkes_mallows": (yy * t - p * q, (p * q).sqrt() * t - p * q),
            "pair_precision": (yy, yy + ny),
            "pair_recall": (yy, yy + yn),
            "pair_f": (yy, yy + (yn + ny) / 2),
            "kulczynski": (yy / p + yy / q, 2) if p and q else (0, 0),
            "russel_rao": (yy, t),
            "mcnemar": (p - q, (yn + ny).sqrt()),
            "permetrics_mcnemar": (nn - ny, (t - p).sqrt()),
            "permetrics_tau": (2 * (yy + nn) - t, (t * (yn + ny + nn)).sqrt()),
        }
        scores = {
            name: numerator / denominator if denominator else None
            for name, (numerator, denominator) in quotients.items()
        }
        rand = (yy + nn) / t if t else 1
        ari_denominator = p * (nn + yn) + q * (nn + ny)
        return scores | {
            "rand": rand,
            "adjusted_rand": 2 * (yy * nn - yn * ny) / ari_denominator if ari_denominator else 1,
            "permetrics_gamma": 2 * rand - 1,
            "permetrics_gplus": 1 - rand,
        }


def compute_information_scores(cells):
    rows, columns = compute_marginals(cells)
    n = sum(cells.values())
    with localcontext(DECIMAL_CONTEXT):

        def compute_mean_log(ratio):
            return (
                sum(count * ratio(i, j, Decimal(count)).ln() for (i, j), count in cells.items()) / n
            )

        mutual_info = compute_mean_log(lambda i, j, count: count * n / (rows[i] * columns[j]))
        split = compute_mean_log(lambda i, j, count: rows[i] / count)
        merge = compute_mean_log(lambda i, j, count: columns[j] / count)
        truth, pred = mutual_info + merge, mutual_info + split
        homogeneity, completeness = (
            mutual_info / entropy if entropy else 1 for entropy in (truth, pred)
        )
        return {
            "mutual_info": mutual_info,
            "normalized_mutual_info": 2 * mutual_info / (truth + pred) if truth + pred else 1,
            "homogeneity": homogeneity,
            "completeness": completeness,
            "v_measure": 2 * homogeneity * completeness / (homogeneity + completeness)
            if homogeneity + completeness
            else 0,
            "variation_of_information": split + merge,
            "vi_split": split,
            "vi_merge": merge,
            "permetrics_entropy": merge / Decimal(2).ln(),
        }


def compute_set_scores(cells):
    rows, columns = compute_marginals(cells)
    n = sum(cells.values())
    truth_maxima, pred_maxima = (
        sum(
            max(overlap_sizes.values())
            for overlap_sizes in group_cells_by_cluster(cells, side).values()
        )
        for side in (0, 1)
    )
    precision = sum(Fraction(count**2, columns[j] * n) for (_, j), count in cells.items())
    recall = sum(Fraction(count**2, rows[i] * n) for (i, _), count in cells.items())
    exact_match_count = sum(rows[i] == count == columns[j] for (i, j), count in cells.items())
    return {
        "purity": Fraction(pred_maxima, n),
        "inverse_purity": Fraction(truth_maxima, n),
        "bcubed_precision": precision,
        "bcubed_recall": recall,
        "bcubed_f": 2 / (1 / precision + 1 / recall),
        "cluster_precision": Fraction(exact_match_count, len(columns)),
        "cluster_recall": Fraction(exact_match_count, len(rows)),
        "cluster_f": Fraction(2 * exact_match_count, len(rows) + len(columns)),
        "split_join": (n - truth_maxima) + (n - pred_maxima),
    }


def compute_matching_scores(cells):
    """Return the matching scores by name, by enumerating all matchings."""
    rows, columns = compute_marginals(cells)
    n, cluster_count = sum(cells.values()), max(len(rows), len(columns))

    def compute_max_matching(get_divisor):
        return max(
            sum(
                Fraction(cells[i, j], get_divisor(i, j))
                for i, j in zip(rows, order, strict=False)
                if (i, j) in cells
            )
            for order in permutations([*columns, *[None] * (cluster_count - len(columns))])
        )

    accuracy = compute_max_matching(lambda i, j: n)
    sorted_sizes = (sorted(side.values(), reverse=True) for side in (rows, columns))
    expected_value = Fraction(sum(map(min, *sorted_sizes, strict=False)), n)
    overlap = compute_max_matching(lambda i, j: max(rows[i], columns[j]))
    is_square = len(rows) == len(columns) > 1
    return {
        "matching_accuracy": accuracy,
        "normalized_pivoted_accuracy": (accuracy * cluster_count - 1) / (cluster_count - 1)
        if cluster_count > 1
        else None,
        "normalized_clustering_accuracy": (compute_max_matching(lambda i, j: rows[i]) - 1)
        / (cluster_count - 1)
        if is_square
        else None,
        "pair_sets_index": max(0, (overlap - expected_value) / (cluster_count - expected_value))
        if cluster_count > 1
        else None,
    }


def compute_expected_info_term(a, b, n):
    """Return E[c * ln(c*n / (a*b))] for cluster sizes `a` and `b`, summed over all overlaps c."""
    a, b = max(a, b), min(a, b)
    with localcontext(Context(prec=50)):
        return sum(
            Decimal(comb(a, c) * comb(n - a, b - c)) * c * (Decimal(c * n) / (a * b)).ln()
            for c in range(max(1, a + b - n), b + 1)
        ) / comb(n, b)


def compute_adjusted_mutual_info(truth_sizes, pred_sizes, cell_sizes):
    """Return the AMI of three size histograms, normalized by the arithmetic mean."""
    n = sum(size * count for size, count in cell_sizes.items())
    with localcontext(Context(prec=50)):
        truth, pred, joint = (
            sum(size * count * (Decimal(n) / size).ln() for size, count in sizes.items())
            for sizes in (truth_sizes, pred_sizes, cell_sizes)
        )
        expected_value = sum(
            i * j * compute_expected_info_term(a, b, n)
            for a, i in truth_sizes.items()
            for b, j in pred_sizes.items()
        )
        return float(
            (truth + pred - joint - expected_value) / ((truth + pred) / 2 - expected_value)
        )

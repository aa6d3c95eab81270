"""Results constructed directly, to test the outputs without the engine."""

import io
import random
from dataclasses import dataclass

import numpy as np

from dask_pairs.comparison import Comparison
from dask_pairs.model.explanation import MAX_OVERLAP_COUNT, Overlap, WrongCluster
from dask_pairs.model.labels import SINGLETON, get_label_sort_key
from dask_pairs.model.result_data import Run
from dask_pairs.model.summary import CodedTable
from dask_pairs.output.result_view import ResultView
from dask_pairs.result import Result
from dask_pairs.scores import ScoreSelection
from tests.helpers.oracle import compute_expected_summary, group_cells_by_cluster

SMALL_CELLS = {(0, 0): 2, (1, 1): 1, (1, 2): 1, (2, 2): 2}
PERFECT_CELLS = {(0, 0): 2, (1, 1): 2, (2, 2): 2}
ONE_CLUSTER_CELLS = {(0, 0): 2, (1, 0): 2, (2, 0): 2}
LARGE_COUNT_CELLS = {(0, 0): 4 * 10**18 + 1, (0, 1): 10**18, (1, 1): 3 * 10**18 + 7}
EDGE_CASE_LABELS = [
    2**64 - 1,
    -(2**63),
    2**100,
    True,
    0,
    "0",
    "",
    b"\x00\xff",
    None,
    "null",
    "</svg><script>alert(1)</script>",
    "[bold red]:smile:\x1b[2J\n",
    r"$\frac{$",
    "=1+1",
    "東京 🙂 नमस्ते \ud800",
]


@dataclass
class DictTable:
    """A `Table` over a dict of cell counts. `seed` permutes the cells and the codes."""

    cells: dict
    seed: int = 0

    def to_coded_table(self):
        cells = list(self.cells)
        shuffle = random.Random(self.seed).shuffle
        shuffle(cells)
        codes, labels = [], []
        for side in 0, 1:
            distinct_labels = sorted(
                {cell[side] for cell in cells} - {SINGLETON}, key=get_label_sort_key
            )
            shuffle(distinct_labels)
            code_by_label = {label: index for index, label in enumerate(distinct_labels)}
            codes.append(np.array([code_by_label.get(cell[side], -1) for cell in cells], np.int64))
            labels.append(distinct_labels)
        return CodedTable(*codes, np.array([self.cells[cell] for cell in cells]), *labels)


def compute_top_error_clusters(cells, side, max_count):
    clusters = []
    for label, overlap_sizes in group_cells_by_cluster(cells, side).items():
        size = sum(overlap_sizes.values())
        wrong_pair_count = (size**2 - sum(count**2 for count in overlap_sizes.values())) // 2
        sorted_overlaps = sorted(
            overlap_sizes.items(), key=lambda overlap: (-overlap[1], get_label_sort_key(overlap[0]))
        )
        overlaps = tuple(Overlap(*overlap) for overlap in sorted_overlaps[:MAX_OVERLAP_COUNT])
        clusters += [WrongCluster(label, size, len(overlap_sizes), wrong_pair_count, overlaps)] * (
            wrong_pair_count > 0
        )
    clusters.sort(key=lambda cluster: (-cluster.wrong_pairs, get_label_sort_key(cluster.label)))
    return tuple(clusters[:max_count])


def create_result(cells, explain=0, **fields):
    error_clusters = {
        "splits": compute_top_error_clusters(cells, 0, explain),
        "merges": compute_top_error_clusters(cells, 1, explain),
    }
    return Result(compute_expected_summary(cells), **error_clusters | fields)


def create_edge_case_result():
    """Return a result that sets every field and contains every label type."""
    cells = {}
    for index, label in enumerate(EDGE_CASE_LABELS):
        cells[label, label] = 10 + index
        cells[label, EDGE_CASE_LABELS[index - 1]] = 2
    run = Run(
        truth="<b>gold</b>",
        pred="[red]run\x1b[0m",
        inputs=("gold/", "<i>run</i>\x07/"),
        files=3,
        rows=1234,
        route="sharded",
        spilled_bytes=2_500_000_000,
        scheduler="threads",
        threads=2,
        seconds=1.5,
        options={"nulls": "drop", "on": "id"},
    )
    slices = {label: create_result(SMALL_CELLS, 1) for label in EDGE_CASE_LABELS}
    return create_result(
        cells,
        len(EDGE_CASE_LABELS),
        run=run,
        rules={"pred_nulls": 4321, "truth_noise": 0},
        slices=slices | {SINGLETON: create_result(ONE_CLUSTER_CELLS)},
        table=DictTable(cells),
    )


def create_comparison():
    return Comparison(
        {
            "lumped": create_result(ONE_CLUSTER_CELLS, 2, rules={"pred_noise": 77}),
            "=middling": create_result(SMALL_CELLS, 2, table=DictTable(SMALL_CELLS)),
            "perfect": create_result(PERFECT_CELLS, 2),
        }
    )


def render_output(results, output_format, *selection_args, **selection_kwargs):
    stream = io.StringIO()
    selection = ScoreSelection(*selection_args, **selection_kwargs)
    ResultView(results, selection).write_output(output_format, stream)
    return stream.getvalue()

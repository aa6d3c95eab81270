"""Builds the display tables of pair, cluster and rule counts."""

from collections.abc import Iterator, Sequence

from dask_pairs.model.curve_data import CurveData
from dask_pairs.model.explanation import WrongCluster
from dask_pairs.model.labels import SINGLETON
from dask_pairs.model.result_data import ResultData, Run
from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.scored_result import ScoredResult
from dask_pairs.output.value_formatting import format_count, format_short_label

_RULE_TITLES = {
    "truth_ignore": "Truth label ignored",
    "pred_ignore": "Predicted label ignored",
    "truth_nulls": "Truth label is null",
    "pred_nulls": "Predicted label is null",
    "truth_noise": "Truth label is noise",
    "pred_noise": "Predicted label is noise",
    "truth_only": "Id only in the truth",
    "pred_only": "Id only in the prediction",
    "unlisted": "Listed on neither side",
    "unsampled": "Outside the truth sample",
}
_RULE_EFFECTS = {"singleton": "made singletons", "drop": "dropped", "cluster": "made one cluster"}


def build_pair_table(result: ResultData) -> DisplayTable:
    yy, yn, ny, nn = (f"{pair_count:,}" for pair_count in result.pairs)
    rows = [("Together in the truth", yy, yn), ("Apart in the truth", ny, nn)]
    if weights := result.weights:
        yy, yn, ny, nn = (f"{weight:,.6g}" for weight in weights.pairs)
        rows += ("Together, by weight", yy, yn), ("Apart, by weight", ny, nn)
    title = "Estimated pairs" if result.sample else "Pairs"
    return DisplayTable(title, ("", "Predicted together", "Predicted apart"), rows)


def build_cluster_table(result: ResultData) -> DisplayTable:
    truth_name = "Truth sample" if result.sample else "Truth"
    sides = {truth_name: result.truth_clusters, "Prediction": result.pred_clusters}
    rows = [
        (name, f"{side.number:,}", f"{side.singletons:,}", f"{side.largest:,}")
        for name, side in sides.items()
    ]
    return DisplayTable("Clusters", ("", "Number", "Of one item", "Largest"), rows)


def build_candidate_count_table(candidates: Sequence[ScoredResult]) -> DisplayTable:
    rows = [
        (
            scored_result.name,
            *(f"{count:,}" for count in (*result.pairs[:3], result.pred_clusters.number)),
        )
        for scored_result in candidates
        for result in [scored_result.result]
    ]
    header = ("", "Rightly joined", "Wrongly split", "Wrongly merged", "Clusters")
    is_sample = any(scored_result.result.sample for scored_result in candidates)
    return DisplayTable("Estimated pairs" if is_sample else "Pairs", header, rows)


def build_rule_table(named_results: Sequence[tuple[str, ResultData | CurveData]]) -> DisplayTable:
    """Return the item counts of each result, for each rule that affected an item or has labels."""
    counts = [
        {
            _describe_rule(rule, result.run): count
            for rule, count in result.rules.items()
            # A count of 0 reveals a misspelled label.
            if count or rule.endswith(("_ignore", "_noise"))
        }
        for _, result in named_results
    ]
    titles = dict.fromkeys(title for rule_counts in counts for title in rule_counts)
    rows = [
        (name, *(f"{rule_counts.get(title, 0):,}" for title in titles))
        for (name, _), rule_counts in zip(named_results, counts, strict=True)
    ]
    return DisplayTable("Special cases", ("", *titles), rows if titles else []).to_portrait()


def build_error_tables(result: ResultData, title_suffix: str = "") -> Iterator[DisplayTable]:
    """Yield the table of `result.splits` and that of `result.merges`."""
    for title, side, clusters in (
        ("Worst splits", "True", result.splits),
        ("Worst merges", "Predicted", result.merges),
    ):
        rows = [
            (
                format_short_label(cluster.label),
                *(f"{count:,}" for count in (cluster.size, cluster.parts, cluster.wrong_pairs)),
                ", ".join(_format_largest_parts(cluster)),
            )
            for cluster in clusters
        ]
        header = (f"{side} cluster", "Items", "Parts", "Wrong pairs", "Largest parts")
        yield DisplayTable(title + title_suffix, header, rows, has_text_column=True)


def _describe_rule(rule: str, run: Run) -> str:
    options = run.options
    actions = {"ignore": "drop", "nulls": options.get("nulls"), "only": options.get("unmatched")}
    effect = _RULE_EFFECTS.get(str(actions.get(rule.rpartition("_")[2], "singleton")), "affected")
    effect = "counted in the prediction" if rule == "unsampled" else effect
    return f"{_RULE_TITLES.get(rule, rule)} ({effect})"


def _format_largest_parts(cluster: WrongCluster) -> Iterator[str]:
    for index, (label, size) in enumerate(cluster.largest_parts[:3]):
        if label is SINGLETON:
            # Singletons sort last, so all remaining overlaps are singletons.
            yield format_count(cluster.parts - index, "singleton")
            return
        yield f"{format_short_label(label)} ({size:,})"

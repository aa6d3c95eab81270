"""Writes the list of registered scores, for `dask-pairs scores`."""

from collections.abc import Iterator
from itertools import groupby
from typing import TextIO

from dask_pairs.output.display_table import DisplayTable
from dask_pairs.output.json_format import encode_score_metadata, format_json
from dask_pairs.output.tabular_format import format_csv
from dask_pairs.output.view import write_chunks
from dask_pairs.scores import REGISTRY

_NOTES = (
    "A score marked * is computed only on request.",
    "The JSON format adds each score's formula, meaning and undefined cases.",
)


def write_score_list(output_format: str, stream: TextIO) -> None:
    """Write the metadata of every registered score to `stream` in `output_format`."""
    records = [encode_score_metadata(score) for score in REGISTRY.values()]
    if output_format == "table":
        from dask_pairs.output.terminal import render_text

        text = render_text("The scores of dask-pairs", _NOTES, _build_family_tables(), stream)
    else:
        text = format_json({"scores": records}) if output_format == "json" else format_csv(records)
    write_chunks([text], stream)


def _build_family_tables() -> Iterator[DisplayTable]:
    header = ("", "Range", "Better", "Aliases")
    for family, scores in groupby(REGISTRY.values(), lambda score: score.family):
        rows = [
            (
                score.name + ("" if score.default else "*"),
                f"{score.low:g} to {score.high:g}",
                {True: "higher", False: "lower", None: ""}[score.higher_is_better],
                ", ".join(score.aliases),
            )
            for score in scores
        ]
        yield DisplayTable(f"{family.capitalize()} scores", header, rows, has_text_column=True)

"""Checks that docs/scores.md matches the registry.

After changing a score, regenerate the tables with: python -m tests.scores.test_reference
"""

import re
from pathlib import Path

from dask_pairs.scores import REGISTRY, matching
from dask_pairs.scores.numerics import assignment

PAGE_PATH = Path(__file__).parents[2] / "docs" / "scores.md"
TABLE_PATTERN = re.compile(r"(?<=<!-- registry: )(\w+) -->\n(?:\|.*\n)*")
DIRECTION_TEXT = {True: "higher is better", False: "lower is better", None: "no best value"}


def format_score_row(score):
    aliases = f"<br>{', '.join(score.aliases)}" if score.aliases else ""
    properties = [
        score.interval,
        DIRECTION_TEXT[score.higher_is_better],
        *["symmetric"] * score.symmetric,
    ]
    cells = (
        f"`{score.name}`{aliases}",
        f"`{score.formula}`<br>{score.meaning}",
        "<br>".join(properties),
        score.undefined,
        score.prefer,
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def render_reference_tables(text):
    def render_table(match):
        rows = "".join(
            format_score_row(score) for score in REGISTRY.values() if score.family == match[1]
        )
        header = "| Score | Formula and meaning | Range | Undefined when | Prefer it when |\n"
        return f"{match[1]} -->\n{header}|---|---|---|---|---|\n{rows}"

    return TABLE_PATTERN.sub(render_table, text)


def test_reference_tables_match_registry():
    text = PAGE_PATH.read_text("utf-8")
    assert set(TABLE_PATTERN.findall(text)) == {score.family for score in REGISTRY.values()}
    assert text == render_reference_tables(text), __doc__


def test_reference_page_states_parameters_and_limits():
    page_text = TABLE_PATTERN.sub("", PAGE_PATH.read_text("utf-8"))
    for score in REGISTRY.values():
        for parameter in score.parameters:
            assert re.search(rf"\| `{parameter}` \|.*`{score.name}`", page_text)
    assert f"{matching.MAX_CELLS:,} cells" in page_text
    assert f"{assignment.MAX_COMPONENT_SIZE:,} clusters" in page_text


if __name__ == "__main__":
    PAGE_PATH.write_text(render_reference_tables(PAGE_PATH.read_text("utf-8")), "utf-8")

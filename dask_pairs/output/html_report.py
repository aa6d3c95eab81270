"""Renders the HTML report and the notebook view from the Jinja templates."""

from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from dask_pairs.model.labels import SINGLETON
from dask_pairs.model.options import Path, check_extension
from dask_pairs.output import charts, count_tables, findings, score_tables, value_formatting
from dask_pairs.output.scored_result import get_ranking_score
from dask_pairs.output.view import View
from dask_pairs.scores import get_score
from dask_pairs.storage.atomic_write import write_atomically

_TEMPLATES = Environment(
    loader=PackageLoader("dask_pairs.output"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    charts=charts,
    count_tables=count_tables,
    findings=findings,
    score_tables=score_tables,
    text=value_formatting,
    SINGLETON=SINGLETON,
    get_score=get_score,
    get_ranking_score=get_ranking_score,
)


def write_report(view: View, path: Path) -> None:
    """Write a self-contained HTML page to `path` atomically."""
    check_extension(path, "HTML")
    write_atomically(path, render_html(view.report_template, view.to_report_view()))


def render_html(template_name: str, view: View) -> str:
    """Render the template `template_name` for `view`."""
    start_times = {datetime.fromisoformat(run.started_at) for run in view.runs if run.started_at}
    dates = (f"{time.day} {time:%B %Y, %H:%M %Z}" for time in sorted(start_times))
    return _TEMPLATES.get_template(template_name).render(view=view, dates=[*dict.fromkeys(dates)])

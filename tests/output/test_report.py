"""The content of the HTML report, and its rendering in Chromium."""

import os
import re
import shutil
import sys
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from markupsafe import escape

import dask_pairs as dp
from dask_pairs.errors import MissingExtraError
from dask_pairs.model.result_data import Run
from dask_pairs.scores import DISPLAY_SCORES, get_score
from tests.helpers.edge_lists import create_edge_table, create_label_table, generate_graph
from tests.helpers.sample_results import (
    LARGE_COUNT_CELLS,
    ONE_CLUSTER_CELLS,
    PERFECT_CELLS,
    SMALL_CELLS,
    create_comparison,
    create_edge_case_result,
    create_result,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The elements that are outside the viewport or whose text overflows them, unless they scroll.
FIND_OVERFLOW_SCRIPT = """() => [...document.querySelectorAll("body *")]
    .filter(element => !element.closest(".scroll table") && element.getClientRects().length)
    .filter(element => {
        const box = element.getBoundingClientRect();
        const isClipped = element.matches("td") && element.scrollWidth > element.clientWidth + 1;
        return box.left < 0 || box.right > innerWidth || isClipped;
    })
    .map(element => element.outerHTML.slice(0, 200))"""


def render_report_html(results, output_directory, names=None):
    results.report(output_directory / "report.html", names)
    return (output_directory / "report.html").read_text(encoding="utf-8")


def render_report_text(results, output_directory):
    body = render_report_html(results, output_directory).partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", "", body)).split())


def generate_labels(item_count=3000, cluster_count=400):
    """Return a truth with skewed sizes, and two predictions that split and merge its clusters."""
    rng = np.random.default_rng(0)
    truth = (rng.random(item_count) ** 2 * cluster_count).astype(np.int64)
    old, new = (
        np.where(truth % 14 == 3, truth - 1, truth)
        + cluster_count * (rng.random(item_count) < rate)
        for rate in (0.3, 0.05)
    )
    return {"truth": truth, "old": old, "new": new, "region": np.arange(item_count) % 6}


def evaluate_labels(**keywords):
    return dp.evaluate("truth", "old", data=generate_labels(), **keywords)


def evaluate_text_labels():
    labels = generate_labels()
    truth = [f"Q{7528000 + label}" for label in labels["truth"]]
    pred = [f"the right honourable person of the county of {label}" for label in labels["old"]]
    return dp.evaluate(truth, pred, name="Nightly linkage")


def evaluate_million_clusters():
    result = dp.evaluate("truth", "old", data=generate_labels(2_000_000, 2_000_000))
    assert result.truth_clusters.number > 10**6
    return result


def evaluate_sample():
    labels = generate_labels()
    truth = [label if label % 3 else None for label in labels["truth"].tolist()]
    return dp.evaluate(truth, labels["old"], truth_sample="clusters")


def compare_labels():
    comparison = dp.compare("truth", ["old", "new"], data=generate_labels(), baseline="old")
    return comparison.check_requirements("pair_recall>=0.8")


def sweep_edges(**keywords):
    labels, edges = generate_graph(1, 120, 200, level_count=20)
    tables = {"data": create_label_table(labels), "pred_data": create_edge_table(edges)}
    return dp.sweep("label", dp.Edges("l", "r", "s"), on="id", **tables, **keywords)


REPORT_KINDS = {
    "text_labels": (evaluate_text_labels, ["Nightly linkage", "Q7528000", "Heat map"]),
    "million_clusters": (
        evaluate_million_clusters,
        ["2,000,000 items", "The 10 worst true clusters", "Heat map"],
    ),
    "comparison": (compare_labels, ["new leads on", "excludes zero", "FAILED", "2. old"]),
    "slices": (lambda: evaluate_labels(by="region"), ["Slices, largest first"]),
    "weighted": (lambda: evaluate_labels(weight="region"), ["weighted by region", "By weight"]),
    "sample": (evaluate_sample, ["About", "95% interval", "truth sample"]),
    "sweep": (sweep_edges, ["Best threshold", "Precision against recall"]),
    "one_threshold": (lambda: sweep_edges(thresholds=[2]), ["Scores by threshold"]),
    "pairwise": (
        lambda: dp.pairwise(["truth", "old", "new"], data=generate_labels()),
        ["truth and new agree most", "Adjusted Rand"],
    ),
    "version_1_result": (lambda: dp.load(FIXTURES / "result-v1.json"), ["Date not recorded"]),
    "version_1_comparison": (lambda: dp.load(FIXTURES / "comparison-v1.json"), ["perfect leads"]),
    "perfect": (lambda: create_result(PERFECT_CELLS), ["No pair is wrongly split."]),
    "edge_case_labels": (
        create_edge_case_result,
        ["</svg><script>alert(1)</script>", r"$\frac{$", "東京", "4,321", "<i>run</i>"],
    ),
    "large_counts": (
        lambda: dp.Comparison(create_comparison(), large=create_result(LARGE_COUNT_CELLS, 2)),
        ["1. perfect", "undefined", "77", "4E"],
    ),
}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        skip_or_fail("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.mark.parametrize("kind", REPORT_KINDS)
def test_report_renders_offline_without_errors_or_overflow(browser, tmp_path, kind):
    create_results, expected_texts = REPORT_KINDS[kind]
    render_report_html(create_results(), tmp_path)
    report_url = (tmp_path / "report.html").as_uri()
    page_errors, requests = [], []
    with browser.new_page(offline=True) as page:
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda error: page_errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report_url)
        # Print displays the content of closed details elements.
        page.emulate_media(media="print")
        assert page.locator("details h2:visible").count() == page.locator("details h2").count()
        page.emulate_media(media="screen")
        page.evaluate("document.querySelectorAll('details').forEach(item => item.open = true)")
        for width in 1200, 390:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
            assert page.evaluate("document.documentElement.scrollWidth") == width
        body_text = page.inner_text("body")
        assert [text for text in expected_texts if text not in body_text] == []
        assert page.locator("script").count() == 0
    assert (page_errors, requests) == ([], [report_url])


def test_report_orders_sections_from_findings_to_run_details(tmp_path):
    result = evaluate_labels(name="nightly", confidence=0.9).check_requirements("ari>0")
    run = replace(result.run, started_at="2026-03-04T05:06:07+00:00", inputs=("labels/",))
    text = render_report_text(replace(result, run=run), tmp_path)
    fragments = [
        *("nightly", "4 March 2026, 05:06 UTC", "labels/", "pairs are wrongly split"),
        *("Worst clusters", "Errors by cluster size", "Heat map", "with intervals"),
        *("Requirements", "Run details"),
    ]
    assert sorted(fragments, key=text.index) == fragments


@pytest.mark.parametrize("explain", [0, 10])
def test_loaded_result_renders_identical_report(tmp_path, explain):
    result = evaluate_labels(explain=explain)
    result.save(tmp_path / "result.json")
    page = render_report_html(result, tmp_path)
    assert render_report_html(dp.load(tmp_path / "result.json"), tmp_path) == page
    assert "The 10 worst true clusters account for" in page
    assert all(escape(get_score(name).meaning) in page for name in DISPLAY_SCORES)
    assert "http:" not in page


def test_report_shows_small_wrong_clusters_and_not_large_correct_ones(tmp_path):
    cells = {(f"large{index}", f"large{index}"): 1000 for index in range(30)}
    cells |= {("torn", "left"): 3, ("torn", "right"): 2, ("a", "mixed"): 2, ("b", "mixed"): 1}
    result = dp.Contingency.from_dict(cells).evaluate()
    text = render_report_text(result, tmp_path)
    assert "torn 6 wrong pairs 5 items in 2 parts: left (3), right (2)" in text
    assert "left right Other torn 3 2" in text
    assert "a b Other mixed 2 1" in text
    assert not re.search(r"large\d", text)


def test_report_explains_missing_scores_and_clusters(tmp_path):
    page = render_report_html(create_result(ONE_CLUSTER_CELLS), tmp_path, "all")
    assert f"Undefined when {get_score('hubert_gamma').undefined}" in page
    assert "not computed" in page
    assert "Score the data again with explain." in page


def test_report_displays_negative_and_unbounded_scores(tmp_path):
    slices = {
        "large": create_result(LARGE_COUNT_CELLS),
        "negative": create_result({(0, 0): 1, (0, 1): 1, (1, 0): 1}),
    }
    result = create_result(LARGE_COUNT_CELLS, slices=slices)
    page = render_report_html(result, tmp_path, ["hubert_gamma_raw", "hubert_gamma", "mcnemar"])
    assert ">-0.5000<" in page
    assert f"{result.score('hubert_gamma_raw'):,}" in page


def test_report_and_terminal_omit_credentials(tmp_path):
    url = "https://user:secret@host/a.npy?signature=secret"
    run = Run(truth=url, pred=url, inputs=(url,), name=url, options={"checkpoint": url})
    result = create_result(SMALL_CELLS, run=run)
    for text in render_report_html(result, tmp_path), str(result), result._repr_html_():
        assert "https://host/a.npy" in text
        assert "secret" not in text


def test_report_does_not_require_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "Precision against recall" in render_report_html(sweep_edges(), tmp_path)
    with pytest.raises(MissingExtraError, match=r"\[report\]"):
        create_result(SMALL_CELLS).plot()

"""Makes docs/report.png from generated data. Needs the test extra, and chromium on the PATH."""

import contextlib
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from playwright.sync_api import sync_playwright

import dask_pairs as dp


def generate_labels(row_count: int = 2_000_000) -> pa.Table:
    """Return entities with skewed sizes, and a prediction that merges some and splits others."""
    rng = np.random.default_rng(0)
    entity = (rng.random(row_count) ** 2 * row_count / 6).astype(np.int64)
    cluster = np.where(entity % 14 == 3, entity - 1, entity)
    is_split = rng.random(row_count) < 0.08
    cluster[is_split] += row_count * rng.integers(1, 4, is_split.sum())
    return pa.table({"entity": "E" + entity.astype(str), "cluster": "C" + cluster.astype(str)})


def capture_screenshot(report_path: Path) -> Image.Image:
    """Capture the report from its top to the third of the worst clusters."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise SystemExit("chromium is not on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1100, "height": 800}, device_scale_factor=1.5)
        page.goto(report_path.as_uri())
        page.add_style_tag(content=".clusters li:nth-child(n + 4) { display: none }")
        bottom = page.get_by_text("Errors by cluster size").evaluate("h => h.offsetTop")
        clip = {"x": 0, "y": 0, "width": 1100, "height": bottom - 24}
        return Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip)))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        contextlib.chdir(temporary_directory),
    ):
        pq.write_table(generate_labels(), "labels.parquet")
        report_path = Path(temporary_directory, "report.html")
        result = dp.evaluate("entity", "cluster", data="labels.parquet", name="Nightly linkage")
        result.report(report_path)
        screenshot = capture_screenshot(report_path).convert("RGB")
    image = screenshot.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    image.save(Path(__file__).with_name("report.png"), optimize=True)

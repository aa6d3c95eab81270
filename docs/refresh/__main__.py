"""Rewrites the pages that are passed as arguments, or all pages that are out of date."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from docs.refresh.pages import PAGES, render_page

for page in [Path(argument).resolve() for argument in sys.argv[1:]] or PAGES:
    with TemporaryDirectory() as working_directory:
        rendered_text = render_page(page, working_directory)
    if rendered_text != page.read_text("utf-8"):
        page.write_text(rendered_text, "utf-8")
        print(f"Updated {page}")

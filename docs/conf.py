"""The Sphinx configuration: `sphinx-build --fail-on-warning docs build/manual`."""

import re

project = "dask-pairs"
extensions = ["myst_parser"]
myst_heading_anchors = 4
nitpicky = True
smartquotes = False  # It would turn the `--` of a flag into a dash.

html_theme = "furo"
html_title = project
html_copy_source = False
html_show_copyright = False


def append_toctrees(app, page_name, source):
    """Build the sidebar from the links of index.md, so that no page needs a Sphinx directive."""
    if page_name == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            entries = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.md\)", section, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"


def setup(app):
    app.connect("source-read", append_toctrees)

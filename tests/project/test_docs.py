"""Runs the code blocks of the documentation, and checks its outputs, references and links."""

import re
import shlex
from urllib.parse import unquote, urlsplit

import click
import pytest

import dask_pairs as dp
from dask_pairs.cli import main
from docs.refresh.pages import (
    CODE_BLOCK_PATTERN,
    PAGES,
    ROOT,
    list_shell_commands,
    render_page,
)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def extract_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if target.is_file() and target.suffix == ".md" and url.fragment:
        return url.fragment in extract_anchors(target)
    return target.exists()


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_runs_and_shows_current_output(page, tmp_path):
    expected_text = render_page(page, tmp_path)
    assert page.read_text("utf-8") == expected_text, "Run python -m docs.refresh"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", read_prose(page)))
    assert [link for link in links if not is_valid_link(link, page)] == []


def test_commands_of_sh_blocks_parse():
    commands = [arguments for page in PAGES for arguments in list_shell_commands(page)]
    assert commands
    for arguments in commands:
        command, remaining_arguments = main, list(arguments)
        while isinstance(command, click.Group):
            command = command.commands[remaining_arguments.pop(0)]
        command.make_context(shlex.join(arguments), remaining_arguments)


def test_api_reference_names_every_export():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in dp.__all__ if not re.search(rf"(# |`){name}\b", text)] == []


def test_render_page_replaces_stale_output(tmp_path):
    page = tmp_path / "page.md"
    template = (
        "```python\nprint(6 * 7)\n```\n\n```text\n{}\n```\n\n"
        "```console\n$ dask-pairs --version | cut -c 1-4\n{}\n$ false\n$ echo $?\n{}\n```\n"
    )
    page.write_text(template.format("stale", "stale", "stale"))
    assert render_page(page, tmp_path) == template.format(42, "dask", 1)


def test_render_page_rejects_failed_command(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```console\n$ dask-pairs show missing.json > /dev/null\n```\n")
    with pytest.raises(RuntimeError, match="exited with status 1"):
        render_page(page, tmp_path)

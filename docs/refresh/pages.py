"""Runs the code blocks of a Markdown page, and fills in its outputs and generated regions.

- A `python` block is run. A `text` block directly after it is its stdout.
- A `console` block has commands, which start with `$ `, and their output.
- `sh` and `py` blocks are not run.
"""

import io
import re
import shlex
import subprocess
from contextlib import chdir, redirect_stdout
from pathlib import Path

from click.testing import CliRunner

from dask_pairs.cli import main
from docs.refresh.api_reference import render_api_reference
from docs.refresh.cli_reference import render_cli_reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])
CODE_BLOCK_PATTERN = re.compile(
    r"^```(?P<language>\w*)\n(?P<source>.*?)^```$(?P<stdout>\n\n```text\n.*?^```$)?",
    re.MULTILINE | re.DOTALL,
)
_COMMAND_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
_REGION_PATTERN = re.compile(
    r"(<!-- (\w+) reference: python -m docs.refresh -->\n).*?(<!-- end -->)", re.DOTALL
)
_REGION_RENDERERS = {"API": render_api_reference, "CLI": render_cli_reference}
# Variables that change the output of a command. None unsets one.
_ENVIRONMENT = {"COLUMNS": "80", "FORCE_COLOR": None, "SLURM_JOB_ID": None}


def render_page(page: Path, working_directory: Path | str) -> str:
    """Return the text of `page` with current outputs. Raises if one of its blocks fails."""
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}

    def render_block(block: re.Match[str]) -> str:
        if block["language"] == "console":
            return f"```console\n{_run_console_block(block['source'])}```"
        if block["language"] == "python":
            # The padding makes the line numbers of a traceback those of the page.
            source = "\n" * text.count("\n", 0, block.start("source")) + block["source"]
            with redirect_stdout(io.StringIO()) as stdout:
                exec(compile(source, page, "exec"), namespace)
            if block["stdout"]:
                output = _strip_line_ends(stdout.getvalue())
                return f"```python\n{block['source']}```\n\n```text\n{output}```"
        return block[0]

    with chdir(working_directory):
        rendered_text = CODE_BLOCK_PATTERN.sub(render_block, text)
    return _REGION_PATTERN.sub(
        lambda region: f"{region[1]}\n{_REGION_RENDERERS[region[2]]()}\n\n{region[3]}",
        rendered_text,
    )


def _run_console_block(source: str) -> str:
    """Return the commands of `source` with their output.

    Raises RuntimeError if a command fails, unless the next one is `echo $?`.
    """
    commands = _COMMAND_PATTERN.findall(source)
    transcript, exit_status = "", 0
    for command, next_command in zip(commands, [*commands[1:], None], strict=True):
        if command == "echo $?":
            output, exit_status = f"{exit_status}\n", 0
        else:
            output, exit_status = _run_command(command.replace("\\\n", ""))
        if exit_status and next_command != "echo $?":
            raise RuntimeError(f"{command!r} exited with status {exit_status}:\n{output}")
        transcript += f"$ {command}\n{_strip_line_ends(output)}"
    return transcript


def list_shell_commands(page: Path) -> list[list[str]]:
    """Return the arguments of each `dask-pairs` command that starts a line of a `sh` block."""
    blocks = CODE_BLOCK_PATTERN.finditer(page.read_text("utf-8"))
    script = "".join(block["source"] for block in blocks if block["language"] == "sh")
    lines = re.findall(r"^dask-pairs (.*)", script.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def _run_command(command: str) -> tuple[str, int]:
    """Return the output and the exit status. `dask-pairs` runs in this process, to start fast."""
    if not command.startswith("dask-pairs "):
        return _run_shell(command, stdin_text="")
    arguments, *pipeline = re.split(r" (?=[|>] )", command, maxsplit=1)
    invocation = CliRunner(env=_ENVIRONMENT).invoke(
        main, shlex.split(arguments)[1:], prog_name="dask-pairs", catch_exceptions=False
    )
    if not pipeline:
        return invocation.output, invocation.exit_code
    output, exit_status = _run_shell(f"cat {pipeline[0]}", invocation.stdout)
    return invocation.stderr + output, invocation.exit_code or exit_status


def _run_shell(command: str, stdin_text: str) -> tuple[str, int]:
    process = subprocess.run(command, shell=True, input=stdin_text, capture_output=True, text=True)
    return process.stderr + process.stdout, process.returncode


def _strip_line_ends(output: str) -> str:
    return "".join(f"{line.rstrip()}\n" for line in output.splitlines())

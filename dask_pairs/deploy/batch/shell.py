"""Quotes and splits the text of job scripts."""

import os
import shlex
from itertools import takewhile


def quote_for_shell(text: str) -> str:
    """Quote `text` for bash on a single line, as batch systems parse directives line by line."""
    if text.isprintable():
        return shlex.quote(text)
    escaped_bytes = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped_bytes)}'"


def split_header(script: str) -> tuple[list[str], list[str]]:
    """Return the lines of `script` before its first command, and the remaining lines."""
    lines = script.split("\n")
    header_lines = list(takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines))
    return header_lines, lines[len(header_lines) :]

"""Removes credentials from the URLs in a string."""

import re

# A secret key may contain "/", and a password "@". Digits after the colon are a port number.
PASSWORD_PATTERN = re.compile(r"(?<=://)(?![^/@\s]*:\d+/)[^/@:\s]*:[^@\s]*@(?:[^/@\s]*@)*")
_TOKEN_PATTERN = re.compile(r"\b(https?://)[^/@\s]*@")
QUERY_PATTERN = re.compile(r"(://[^\s?]*)\?(\w[\w.-]*=[^\s'\"]*)")
_PUBLIC_PARAMETERS = {"endpoint_override", "region", "scheme", "anonymous"}


def redact_credentials(text: str) -> str:
    """Return `text` without the passwords, tokens and signatures of its URLs."""

    def remove_private_parameters(url_match: re.Match[str]) -> str:
        parameters = url_match[2].split("&")
        query = "&".join(text for text in parameters if text.split("=")[0] in _PUBLIC_PARAMETERS)
        return f"{url_match[1]}?{query}" if query else url_match[1]

    text = _TOKEN_PATTERN.sub(r"\1", PASSWORD_PATTERN.sub("", text))
    return QUERY_PATTERN.sub(remove_private_parameters, text)

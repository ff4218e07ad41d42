"""API keys: naming their environment variables, reading them, and redacting them from text."""

import json
import os
import re
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, StringConstraints

from trec_rag.core.errors import InputError
from trec_rag.core.formats.tables import well_formed
from trec_rag.core.tracing import secret_variables

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|HEADERS|^INDEX_URL$", re.IGNORECASE)
# Shorter values are not redacted: a local server's key may be an ordinary word.
_SHORTEST = 8
# Keys that are in no environment variable are recognized by their format.
_SECRET_SHAPE = re.compile(
    r"(?:\b|(?<=\\[nt]))(?:sk-(?=[a-zA-Z_-]{0,200}\d)[\w-]{16,}"
    r"|(?:hf|ghp)_[A-Za-z0-9]{16,}|github_pat_\w{16,}|AKIA[A-Z0-9]{16})"
    r"|(?<=[Bb]earer )[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/@\"]{1,400}(?=@)",
    re.ASCII,
)
_MARK = "[secret]"


def _registered(name: str) -> str:
    # This runs when the config is read, since tracing may begin before the key's client exists.
    secret_variables.add(name)
    return name


# The type of every `api_key_env`.
KeyVariable = Annotated[
    str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$"), AfterValidator(_registered)
]


def read_key(variable: str | None, needed_by: str) -> str:
    """The variable's key, which must be valid in an HTTP header, or '' if no variable is named."""
    key = os.environ.get(variable or "", "").strip()
    if variable and not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{needed_by} needs a key in {variable}. Set it, or add it to .env.")
    return key


class Scrubber:
    def __init__(self) -> None:
        values = {
            value.strip()
            for name, value in os.environ.items()
            if name in secret_variables or _SECRET_NAME.search(name)
        }
        forms = {
            form
            for value in map(well_formed, values)
            if len(value) >= _SHORTEST
            for form in (value, json.dumps(value)[1:-1], quote(value, safe=""))
        }
        # Longest first, since one secret may contain another.
        self._secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = well_formed(text)
        for secret in self._secrets:
            text = text.replace(secret, _MARK)
        return _SECRET_SHAPE.sub(_MARK, text)


def holds_secret(text: str) -> bool:
    return Scrubber()(text) != well_formed(text)

"""Keys in the environment: naming one, reading it, and taking it out of text."""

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
# A local server's key may be a plain word, and no secret.
_SHORTEST = 8
# Other people's keys are in no variable here, so keys are also known by shape.
_SECRET_SHAPE = re.compile(
    r"(?:\b|(?<=\\[nt]))(?:sk-(?=[a-zA-Z_-]{0,200}\d)[\w-]{16,}"
    r"|(?:hf|ghp)_[A-Za-z0-9]{16,}|github_pat_\w{16,}|AKIA[A-Z0-9]{16})"
    r"|(?<=[Bb]earer )[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/@\"]{1,400}(?=@)",
    re.ASCII,
)
_MARK = "[secret]"


def _registered(name: str) -> str:
    # When the config is read, since a recording may begin before the key's client is made.
    secret_variables.add(name)
    return name


# The type of every `api_key_env`.
KeyVariable = Annotated[
    str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$"), AfterValidator(_registered)
]


def read_key(variable: str | None, needed_by: str) -> str:
    """Empty if no variable is named. A key must be fit for a header."""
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
        # One secret may hold another.
        self._secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = well_formed(text)
        for secret in self._secrets:
            text = text.replace(secret, _MARK)
        return _SECRET_SHAPE.sub(_MARK, text)


def holds_secret(text: str) -> bool:
    return Scrubber()(text) != well_formed(text)

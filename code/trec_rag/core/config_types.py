"""What config blocks are made of."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StringConstraints


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError("use A-Z, a-z, digits, '.', '_' and '-' only")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMore = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Block(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )

"""The keys that name a chat model, which several config blocks share."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from trec_rag.core.config_types import Block, Text
from trec_rag.core.secrets import KeyVariable
from trec_rag.core.urls import service_url

OPENROUTER_URL = "https://openrouter.ai/api/v1"
_OPENROUTER_PREFIX = "openrouter:"


def _api_base(url: str) -> str:
    # Azure's `api-version` is the one query that is known to hold no secret.
    version = re.search(r"\?api-version=[\w.-]+\Z", url)
    query = version[0] if version else ""
    address = service_url(url.removesuffix(query), "http://127.0.0.1:8080/v1")
    return address.removesuffix("/chat/completions") + query


ApiBase = Annotated[Text, AfterValidator(_api_base)]


class ChatModel(Block):
    model: Text | None = Field(
        None, description="its name; `openrouter:NAME` also names OpenRouter's endpoint"
    )
    api_base: ApiBase | None = Field(
        None, description="an OpenAI-compatible server, such as `http://127.0.0.1:8080/v1`"
    )
    api_key_env: KeyVariable | None = Field(
        None,
        description="the variable that holds the key; at openrouter.ai it is `OPENROUTER_API_KEY`",
    )
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        Field(None, description="`none`, `minimal`, `low`, `medium`, `high`, `xhigh`, `max`")
    )
    temperature: float | None = Field(None, ge=0, le=2, description="not sent unless it is set")
    max_tokens: PositiveInt = Field(
        4000, description="for a reply, with its reasoning; fewer if the context is too small"
    )
    max_prompt_tokens: int = Field(
        48_000, ge=2000, description="the weakest evidence is left out beyond this"
    )
    context_tokens: PositiveInt | None = Field(
        None,
        description="by default the server's figure; with neither, prompts stay within "
        "12,000 tokens",
    )
    input_usd_per_million: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="by default the server's price"
    )
    output_usd_per_million: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="by default the server's price"
    )
    timeout_seconds: PositiveFloat = Field(600, description="for one attempt")
    transport_max_attempts: int = Field(4, ge=1, le=20, description="for one call")
    concurrency: PositiveInt = Field(4, description="calls at once")

    @property
    def model_name(self) -> str:
        return (self.model or "").removeprefix(_OPENROUTER_PREFIX)

    @property
    def base_url(self) -> str:
        """Empty if no endpoint is named: there is no implicit one."""
        return self.api_base or (OPENROUTER_URL if self.names_openrouter else "")

    @property
    def names_openrouter(self) -> bool:
        return (self.model or "").startswith(_OPENROUTER_PREFIX)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_openrouter(self) -> bool:
        """It may be behind a proxy, or at a regional address such as eu.openrouter.ai."""
        return self.names_openrouter or f".{self.host}".rstrip(".").endswith(".openrouter.ai")

    @property
    def key_name(self) -> str | None:
        at_openrouter = re.fullmatch(r"https://(\w+\.)?openrouter\.ai/api/v1", self.base_url)
        return self.api_key_env or ("OPENROUTER_API_KEY" if at_openrouter else None)

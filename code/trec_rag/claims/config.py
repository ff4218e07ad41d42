"""The settings of `victus-rag`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from trec_rag.core.config.loading import checked, read_blocks
from trec_rag.core.config.schema import (
    ApiBase,
    BlockConfig,
    ChatConfig,
    Name,
    TelemetryConfig,
    Text,
    UserPath,
)
from trec_rag.core.network import service_url
from trec_rag.core.secrets import KeyVariable

_OWN_DEFAULTS = Path("config/default.yaml")
_CHECKOUT_DEFAULTS = Path("configs/claims/default.yaml")
# The checkout's file of this name sends claims to OpenAI, so it is read only when it is named.
_GENERATION = Path("config/beir_generation.yaml")

_QdrantUrl = Annotated[Text, AfterValidator(lambda url: service_url(url, "http://127.0.0.1:6333"))]


class PathsConfig(BlockConfig):
    claims: UserPath = Field(Path("data/claims.parquet"), description="the claims, as Parquet")
    artifacts: UserPath = Field(Path("artifacts"), description="where indexes and results go")
    evaluation: UserPath = Field(
        Path("data/evaluation.json"), description="queries with their relevant claims"
    )


class QdrantConfig(BlockConfig):
    collection: Name = Field("claims", description="the collection's name")
    path: UserPath | None = Field(None, description="the embedded store's folder")
    url: _QdrantUrl | None = Field(None, description="a server, in place of the embedded store")
    api_key_env: KeyVariable | None = Field(None, description="the variable with the server's key")
    vector_name: str = Field("", description="the vector to use, if the collection names them")
    timeout_seconds: int = Field(60, ge=1, description="how long a request to a server may take")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path and self.url:
            raise ValueError("path and url are both set; keep one")
        return self


class DenseConfig(BlockConfig):
    model: Text | None = Field(None, description="the model that the claims' vectors come from")
    revision: Text | None = Field(None, description="a local model's commit, branch or tag")
    prefix: str = Field("", description="text that the model wants before a claim")


class ParquetContractConfig(BlockConfig):
    id_column: Text = Field("claim_id", description="the column of ids")
    text_column: Text = Field("claim_text", description="the column of texts")
    embedding_column: Text = Field("embedding", description="the column of vectors")
    metadata_column: Text | None = Field(None, description="a struct that holds the metadata")


class QueryProviderConfig(BlockConfig):
    model: Text | None = Field(None, description="the model that embeds queries")
    api_base: ApiBase | None = Field(None, description="an endpoint, in place of a local model")
    api_key_env: KeyVariable | None = Field(
        None, description="the variable with the endpoint's key"
    )
    prefix: str = Field("", description="text that the model wants before a query")
    timeout_seconds: int = Field(60, ge=1, description="how long a request may take")


class ClaimTelemetryConfig(TelemetryConfig):
    max_documents: int = Field(10, ge=0, le=100, description="results recorded for a query")


class ClaimsConfig(BlockConfig):
    paths: PathsConfig = Field(default_factory=PathsConfig)
    qdrant: QdrantConfig = Field(default_factory=QdrantConfig)
    dense: DenseConfig = Field(default_factory=DenseConfig)
    parquet_contract: ParquetContractConfig = Field(default_factory=ParquetContractConfig)
    query_provider: QueryProviderConfig = Field(default_factory=QueryProviderConfig)
    telemetry: ClaimTelemetryConfig = Field(default_factory=ClaimTelemetryConfig)

    output_dir: UserPath | None = Field(None, description="the generated collection's folder")
    total_queries: int = Field(187, ge=1, description="queries to write")
    single_specificity_count: int = Field(180, ge=0, description="those about one claim")
    multi_relevance_count: int = Field(7, ge=0, description="those about several claims")
    seed: int = Field(0, description="decides which claims are sampled")
    split: Name = Field("test", description="the name of the qrels file")
    openai_model: Text = Field("gpt-5-mini-2025-08-07", description="the model that writes queries")
    api_base: ApiBase | None = Field(None, description="that model's endpoint")
    api_key_env: KeyVariable | None = Field(
        None, description="the variable with the endpoint's key"
    )
    llm_temperature: float | None = Field(None, ge=0, le=2, description="the sampling temperature")
    llm_max_tokens: int = Field(4000, ge=1, description="the longest reply")
    llm_claim_batch_size: int = Field(30, ge=1, le=500, description="claims shown in one call")
    single_prompt_file: UserPath | None = Field(
        None, description="your instructions for queries about one claim"
    )

    @model_validator(mode="after")
    def _counts_add_up(self) -> Self:
        single, multi = self.single_specificity_count, self.multi_relevance_count
        if single + multi != self.total_queries:
            raise ValueError(
                f"single_specificity_count ({single}) and multi_relevance_count ({multi}) must "
                f"add up to total_queries ({self.total_queries})"
            )
        return self

    @property
    def beir_folder(self) -> Path:
        return self.output_dir or self.paths.artifacts / "beir"

    @property
    def writer(self) -> ChatConfig:
        is_openai = (self.api_base or "").startswith("https:") and (
            urlsplit(self.api_base).hostname == "api.openai.com"
        )
        return ChatConfig(
            model=self.openai_model,
            api_base=self.api_base,
            api_key_env=self.api_key_env or ("OPENAI_API_KEY" if is_openai else None),
            temperature=self.llm_temperature,
            max_tokens=self.llm_max_tokens,
        )


def load_settings(
    file: Path | None = None, overrides: Mapping[str, Any] | None = None, beir: bool = False
) -> ClaimsConfig:
    """With no file, the BEIR commands read the generation file over the default one."""
    defaults = _OWN_DEFAULTS if _OWN_DEFAULTS.exists() else _CHECKOUT_DEFAULTS
    usual = [defaults, _GENERATION] if beir else [defaults]
    names = [str(file)] if file else [str(path) for path in usual if path.exists()]
    blocks: dict[str, Any] = {}
    for name in names:
        for key, value in read_blocks(name, "paths: {claims: …}").items():
            both_blocks = isinstance(value, dict) and isinstance(blocks.get(key), dict)
            blocks[key] = blocks[key] | value if both_blocks else value
    return checked(ClaimsConfig, " and ".join(names) or "config", blocks, overrides)

"""The config of `victus-rag`."""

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
    PlainName,
    TelemetryConfig,
    Text,
    UserPath,
)
from trec_rag.core.network import service_url
from trec_rag.core.secrets import KeyVariable

_OWN_DEFAULTS = Path("config/default.yaml")
_CHECKOUT_DEFAULTS = Path("configs/claims/default.yaml")
# The repository's own copy of this file sends claims to OpenAI, so it is never read by default.
_GENERATION = Path("config/beir_generation.yaml")

_QdrantUrl = Annotated[Text, AfterValidator(lambda url: service_url(url, "http://127.0.0.1:6333"))]


class PathsConfig(BlockConfig):
    claims: UserPath = Field(
        Path("data/claims.parquet"),
        description="The Parquet file of claims. `--claims` sets it too.",
    )
    artifacts: UserPath = Field(
        Path("artifacts"),
        description="The folder for indexes and results, called ARTIFACTS on this page. "
        "`--artifacts` sets it too.",
    )
    evaluation: UserPath = Field(
        Path("data/evaluation.json"),
        description="The file of queries and their relevant claims that `eval` reads. `--examples` "
        "sets it too.",
    )


class QdrantConfig(BlockConfig):
    collection: PlainName = Field(
        "claims", description="The name of the Qdrant collection that holds the claims."
    )
    path: UserPath | None = Field(
        None,
        description="The folder of embedded Qdrant, which needs no server. By default it is "
        "`ARTIFACTS/qdrant`.",
    )
    url: _QdrantUrl | None = Field(
        None,
        description="The address of a Qdrant server to use in place of the embedded one. Without a "
        "port, https uses 443 and http uses 6333.",
    )
    api_key_env: KeyVariable | None = Field(
        None, description="The name of the environment variable that holds the Qdrant server's key."
    )
    vector_name: str = Field(
        "", description="Which vector to search, if the collection has named vectors."
    )
    timeout_seconds: int = Field(
        60, ge=1, description="How many seconds a request to the Qdrant server may take."
    )

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path and self.url:
            raise ValueError("path and url are both set; keep one")
        return self


class DenseConfig(BlockConfig):
    model: Text | None = Field(
        None, description="The embedding model that makes, or has made, the claims' vectors."
    )
    revision: Text | None = Field(
        None, description="The commit, branch or tag of a local embedding model."
    )
    prefix: str = Field("", description="Text that the embedding model expects before each claim.")


class ParquetContractConfig(BlockConfig):
    id_column: Text = Field(
        "claim_id", description="The name of the column that holds each claim's id."
    )
    text_column: Text = Field(
        "claim_text", description="The name of the column that holds each claim's text."
    )
    embedding_column: Text = Field(
        "embedding", description="The name of the column that holds each claim's vector."
    )
    metadata_column: Text | None = Field(
        None,
        description="The name of a struct column that holds the metadata. By default all other "
        "columns are the metadata.",
    )


class QueryProviderConfig(BlockConfig):
    model: Text | None = Field(
        None, description="The model that embeds queries. By default it is `dense.model`."
    )
    api_base: ApiBase | None = Field(
        None,
        description="The base URL of an OpenAI-compatible server that embeds in place of a local "
        "model.",
    )
    api_key_env: KeyVariable | None = Field(
        None,
        description="The name of the environment variable that holds the embedding server's key.",
    )
    prefix: str = Field("", description="Text that the embedding model expects before each query.")
    timeout_seconds: int = Field(
        60, ge=1, description="How many seconds a request to the embedding server may take."
    )


class ClaimTelemetryConfig(TelemetryConfig):
    max_documents: int = Field(
        10, ge=0, le=100, description="The most results that a query's trace records, up to 100."
    )


class ClaimsConfig(BlockConfig):
    paths: PathsConfig = Field(default_factory=PathsConfig)
    qdrant: QdrantConfig = Field(default_factory=QdrantConfig)
    dense: DenseConfig = Field(default_factory=DenseConfig)
    parquet_contract: ParquetContractConfig = Field(default_factory=ParquetContractConfig)
    query_provider: QueryProviderConfig = Field(default_factory=QueryProviderConfig)
    telemetry: ClaimTelemetryConfig = Field(default_factory=ClaimTelemetryConfig)

    output_dir: UserPath | None = Field(
        None,
        description="The folder for the generated test collection. By default it is "
        "`ARTIFACTS/beir`.",
    )
    total_queries: int = Field(
        187,
        ge=1,
        description="How many queries to generate. It must equal `single_specificity_count` plus "
        "`multi_relevance_count`.",
    )
    single_specificity_count: int = Field(
        180, ge=0, description="How many generated queries are about one claim."
    )
    multi_relevance_count: int = Field(
        7, ge=0, description="How many generated queries are about several claims."
    )
    seed: int = Field(0, description="The random seed that decides which claims are sampled.")
    split: PlainName = Field(
        "test", description="The name of the generated qrels file, as in `qrels/SPLIT.tsv`."
    )
    openai_model: Text = Field(
        "gpt-5-mini-2025-08-07", description="The chat model that writes the queries."
    )
    api_base: ApiBase | None = Field(
        None,
        description="The base URL of that chat model's server. It must be set to generate queries.",
    )
    api_key_env: KeyVariable | None = Field(
        None,
        description="The name of the environment variable that holds the chat server's key. For "
        "OpenAI's own server it is `OPENAI_API_KEY` by default.",
    )
    llm_temperature: float | None = Field(
        None,
        ge=0,
        le=2,
        description="The chat model's sampling temperature. If it is not set, the server uses its "
        "own.",
    )
    llm_max_tokens: int = Field(
        4000, ge=1, description="The most tokens in one reply of the chat model."
    )
    llm_claim_batch_size: int = Field(
        30,
        ge=1,
        le=500,
        description="The most claims that the chat model is shown in one call, up to 500.",
    )
    single_prompt_file: UserPath | None = Field(
        None,
        description="A file with your own instructions for queries about one claim. The claims are "
        "sent after them, as JSON.",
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


def load_claims_config(
    file: Path | None = None, overrides: Mapping[str, Any] | None = None, beir: bool = False
) -> ClaimsConfig:
    """Load `file`, or else the defaults, overlaid with the generation config if `beir` is set."""
    defaults = _OWN_DEFAULTS if _OWN_DEFAULTS.exists() else _CHECKOUT_DEFAULTS
    usual = [defaults, _GENERATION] if beir else [defaults]
    names = [str(file)] if file else [str(path) for path in usual if path.exists()]
    blocks: dict[str, Any] = {}
    for name in names:
        for key, value in read_blocks(name, "paths: {claims: …}").items():
            both_blocks = isinstance(value, dict) and isinstance(blocks.get(key), dict)
            blocks[key] = blocks[key] | value if both_blocks else value
    return checked(ClaimsConfig, " and ".join(names) or "config", blocks, overrides)

"""An experiment's settings: one class for each block of the YAML file."""

import os
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from trec_rag.core import limits
from trec_rag.core.network import service_url
from trec_rag.core.secrets import KeyVariable

OPENROUTER_URL = "https://openrouter.ai/api/v1"
_OPENROUTER_PREFIX = "openrouter:"

DEFAULT_SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Precision = Literal["fp32", "bf16", "fp16", "int8"]
QuerySource = Literal["original", "subnarrative", "keywords"]
Ordering = Literal["useful", "fused", "narrative", "combo", "breadth"]
SelectionRule = Literal["useful", "lean", "reference", "all"]


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError("use A-Z, a-z, digits, '.', '_' and '-' only")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

OneOrMore = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class BlockConfig(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True
    )


def _api_base(url: str) -> str:
    # Azure's `api-version` is the one query that is known to hold no secret.
    version = re.search(r"\?api-version=[\w.-]+\Z", url)
    query = version[0] if version else ""
    address = service_url(url.removesuffix(query), "http://127.0.0.1:8080/v1")
    return address.removesuffix("/chat/completions") + query


ApiBase = Annotated[Text, AfterValidator(_api_base)]


class ChatConfig(BlockConfig):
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


class AgentBudgetConfig(BlockConfig):
    """For one topic."""

    retrieval_calls: PositiveInt = Field(100, description="searches and snippet pages, in all")
    coordinator_calls: int = Field(80, ge=2, description="the coordinator's, or writer's, calls")
    researchers: PositiveInt = Field(20, description="in all")
    researchers_at_once: PositiveInt = Field(3, description="in a round")
    researcher_tool_calls: PositiveInt = Field(20, description="for each researcher")
    researcher_searches: PositiveInt = Field(8, description="for each researcher")
    researcher_snippet_pages: PositiveInt = Field(16, description="for each researcher")
    researcher_model_calls: PositiveInt = Field(30, description="for each researcher")
    idle_calls: PositiveInt = Field(3, description="calls in a row with nothing new end a search")
    idle_rounds: PositiveInt = Field(2, description="rounds in a row with no progress end research")


class AgentConfig(ChatConfig):
    """Naming a model makes it steer the search."""

    mode: Literal["coordinator", "writer"] = Field(
        "coordinator", description="see [agents](agents.md)"
    )
    tools: Literal["native", "json"] = Field(
        "native", description="`json` offers the same actions to a model with no tool calls"
    )
    documents: Literal["cited", "searched"] = Field(
        "cited",
        description="the run holds the documents that gave evidence, or else what "
        "`submission.selection` takes from all that was searched",
    )
    canonicalize: bool = Field(
        False,
        description="make the claims from its evidence by `nuggets.strategy`, not its nuggets",
    )
    budget: AgentBudgetConfig = Field(default_factory=AgentBudgetConfig)


class ExecutionConfig(BlockConfig):
    topic_workers: PositiveInt | None = Field(
        None, description="topics at once; by default 1, or the chat models' `concurrency`"
    )
    cache_dir: UserPath | None = Field(
        None, description="by default the user's cache folder; `TREC_RAG_CACHE_ROOT` overrides it"
    )
    max_cost_usd: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="the [most that chat calls may cost](chat-models.md#cost)",
    )
    backend: Literal["local", "ray"] = Field(
        "local", description="where topics run; see [many machines](many-machines.md)"
    )
    ray_address: str | None = Field(
        None,
        pattern=r"^(auto|[\w.:\[\]-]+:\d+)$",
        description="`HOST:PORT` of a Ray cluster's head, or `auto`; else Ray starts on loopback",
    )
    gpus_per_worker: float | None = Field(
        None, ge=0, le=1, description="for Ray; by default 1 if the cluster has GPUs"
    )


def traces_url(endpoint: str) -> str:
    """Where a collector takes spans."""
    return service_url(endpoint, "http://127.0.0.1:6006").removesuffix("/v1/traces") + "/v1/traces"


class TelemetryConfig(BlockConfig):
    enabled: bool = Field(False, description="record a trace of each command")
    include_text: bool = Field(False, description="put queries, passages and messages in spans")
    endpoint: Text | None = Field(
        None, description="the collector's address; else `PHOENIX_COLLECTOR_ENDPOINT`, else none"
    )
    api_key_env: KeyVariable | None = Field(
        None, description="the variable that holds the collector's key"
    )
    project: Text | None = Field(
        None, description="the project in Phoenix; else `PHOENIX_PROJECT_NAME`, else `trec-rag`"
    )
    trace_dir: UserPath | None = Field(
        None, description="where traces are saved; else `traces/` in the experiment's folder"
    )
    flush_seconds: float = Field(
        5, gt=0, le=600, description="the longest wait for the collector when the work is done"
    )

    @model_validator(mode="after")
    def _usable_endpoint(self) -> Self:
        if self.endpoint:
            traces_url(self.endpoint)
        return self


class ExperimentConfig(BlockConfig):
    id: Name = Field("default", description="names the output folder and the run")
    output_dir: UserPath | None = Field(
        None, description="where results go; by default `outputs/ID`"
    )


class TopicsConfig(BlockConfig):
    path: UserPath | None = Field(None, description="the [topics file](experiments.md)")


class _MayChat(ChatConfig):
    """A block whose strategy may call for a chat model. Naming a model chooses one that does."""

    WITHOUT_MODEL: ClassVar[tuple[str, ...]]
    WITH_MODEL: ClassVar[str]
    strategy: str

    @model_validator(mode="before")
    @classmethod
    def _model_sets_strategy(cls, keys: object) -> object:
        named = isinstance(keys, dict) and keys.get("model") and "strategy" not in keys
        return {**keys, "strategy": cls.WITH_MODEL} if named and isinstance(keys, dict) else keys

    @property
    def chats(self) -> bool:
        return self.strategy not in self.WITHOUT_MODEL


class PlanningConfig(_MayChat):
    WITHOUT_MODEL, WITH_MODEL = ("local", "none"), "llm"
    strategy: Literal["local", "llm", "none"] = Field(
        "local", description="`llm` asks a chat model; `none` searches the narrative alone"
    )
    maximum_subnarratives: int = Field(8, ge=0, le=8, description="from 0 to 8")

    @property
    def most_subnarratives(self) -> int:
        return 0 if self.strategy == "none" else self.maximum_subnarratives


class RetrievalConfig(BlockConfig):
    corpus: UserPath | tuple[UserPath, ...] | None = Field(
        None,
        description="a [file, folder or index](corpora.md), or a list of files and folders to "
        "[search together](corpora.md#several-sources)",
    )
    only: tuple[Text, ...] = Field(
        (),
        description="a glob, or a list of them: [only the files or ids that "
        "match](corpora.md#searching-a-part-of-a-corpus) are searched",
    )
    index: Text | None = Field(
        None, description="the name of a [hosted index](hosted-search.md), in place of a corpus"
    )
    corpus_epoch: Text = Field(
        "1",
        description="change it when the hosted index changes, to leave its cached searches behind",
    )
    run: UserPath | None = Field(
        None,
        description="a [published run](hosted-search.md) to start from; the corpus is then "
        "its documents archive",
    )
    mode: Literal["sparse", "dense", "hybrid"] = Field(
        "sparse",
        description="`dense` and `hybrid` also [search by "
        "meaning](corpora.md#dense-and-hybrid-search)",
    )
    query_sources: Annotated[tuple[QuerySource, ...], OneOrMore] = Field(
        get_args(QuerySource),
        description="a lane searches its planner's keywords if it has any, else its text, "
        "else reranks the narrative's documents",
    )
    documents_per_query: PositiveInt = Field(1000, description="how deep each search goes")

    @property
    def sources(self) -> tuple[Path, ...]:
        """The paths of `corpus`, however many it has."""
        return (self.corpus,) if isinstance(self.corpus, Path) else self.corpus or ()

    @field_validator("corpus", mode="before")
    @classmethod
    def _one_source_is_a_path(cls, value: object) -> object:
        if not isinstance(value, list | tuple):
            return value
        if not all(isinstance(path, str | os.PathLike) and path != "" for path in value):
            raise ValueError("each entry must be the path of a file or folder")
        paths = tuple(dict.fromkeys(map(Path, value)))
        return paths if len(paths) > 1 else next(iter(paths), None)

    @field_validator("only", mode="before")
    @classmethod
    def _one_glob_is_a_list(cls, value: object) -> object:
        # Not split at commas, which file names hold.
        globs = [value] if isinstance(value, str | int | os.PathLike) else value or ()
        if not isinstance(globs, list | tuple):
            return globs
        return [os.fspath(glob) if isinstance(glob, os.PathLike) else glob for glob in globs]

    @model_validator(mode="after")
    def _narrative_is_searched(self) -> Self:
        if "original" not in self.query_sources:
            raise ValueError("query_sources must include 'original'")
        return self


class PassageConfig(BlockConfig):
    model: Text = Field(
        DEFAULT_SCORER, description="a CrossEncoder's name on the Hugging Face Hub, or its folder"
    )
    revision: Text | None = Field(
        None, description="a commit, branch or tag; by default it is pinned when first seen"
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|(cuda|rocm)(:\d+)?)$",
        description="`cpu`, `cuda`, `cuda:N`, `rocm`, `mps`",
    )
    precision: Literal["auto"] | Precision = Field(
        "auto", description="`fp32`, `bf16`, `fp16`, `int8`"
    )
    overflow: Literal["windows", "truncate"] = Field(
        "windows",
        description="a pair too long for the model is scored in windows, and the best "
        "counts; `truncate` cuts it as `CrossEncoder` does",
    )
    scoring_budget: PositiveInt | Literal["all"] = Field(
        100, description="pairs scored for a lane; `all` scores every chunk of every document"
    )
    rerank_depth: PositiveInt | None = Field(
        None,
        description="how many of a lane's best documents the passages come from; by default "
        "the budget",
    )
    ranking: Literal["fused", "cross_encoder", "bm25"] = Field(
        "fused",
        description="`cross_encoder` ranks by the logit alone, and `bm25` scores no passage",
    )
    passages_per_query: PositiveInt = Field(100, description="passages kept for a lane")
    chunk_max_characters: int = Field(1000, ge=50, description="the longest passage")
    chunk_overlap_characters: int = Field(0, ge=0, description="what neighbouring passages share")

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.chunk_overlap_characters >= self.chunk_max_characters:
            raise ValueError("chunk_overlap_characters must be less than chunk_max_characters")
        return self


class NuggetsConfig(_MayChat):
    WITHOUT_MODEL, WITH_MODEL = ("extractive",), "llm"
    strategy: Literal["extractive", "llm"] = Field(
        "extractive", description="one claim for each cluster of spans; `llm` asks a chat model"
    )
    evidence_budget_per_subnarrative: PositiveInt = Field(40, description="spans kept for a lane")
    maximum_claims_per_subnarrative: PositiveInt = Field(20, description="claims kept for a lane")
    maximum_supporting_documents_per_claim: PositiveInt = Field(
        3, description="documents kept for a claim"
    )


class SubmissionConfig(BlockConfig):
    team_id: Text = Field("trec-rag", description="as registered with the track")
    run_id: Name | None = Field(
        None,
        description="at most 20 characters, with any ordering's suffix; by default `experiment.id`",
    )
    run_desc: Text = Field(
        "Cited answers from passages found by BM25 and a cross-encoder.",
        description="a line on the method",
    )
    selection: SelectionRule = Field(
        "useful",
        description="or `lean`, `reference`, `all`; see "
        "[experiments](experiments.md#which-documents-are-submitted)",
    )
    least_chance: float = Field(
        0.4, ge=0, le=1, description="from 0 to 1; lower gives more recall for more documents"
    )
    orderings: Annotated[tuple[Ordering, ...], OneOrMore] = Field(
        ("useful",), min_length=1, description="also `fused`, `narrative`, `combo`, `breadth`"
    )

    @model_validator(mode="after")
    def _orderings_differ(self) -> Self:
        if len(set(self.orderings)) < len(self.orderings):
            raise ValueError("orderings must not name one twice")
        return self


class InputsConfig(BlockConfig):
    handoff_manifest: UserPath | None = Field(None, description="answer from this handoff")


class GenerationConfig(_MayChat):
    WITHOUT_MODEL, WITH_MODEL = ("extractive",), "single_pass"
    strategy: Literal["extractive", "single_pass", "multi_stage"] = Field(
        "extractive", description="or [`single_pass`, `multi_stage`](chat-models.md#writing)"
    )
    maximum_words: int = Field(
        limits.ANSWER_WORDS,
        ge=50,
        le=limits.ANSWER_WORDS,
        description="from 50 to the track's 1,024, headings included",
    )
    headings: bool = Field(True, description="whether answers have headings")
    verify: bool = Field(
        True, description="[verify and repair](chat-models.md#verify-and-repair) what a model wrote"
    )
    helper: ChatConfig = Field(
        default_factory=ChatConfig,
        description="the cheap model of `multi_stage`; by default the writer, or at its endpoint",
    )

    @property
    def helper_model(self) -> ChatConfig:
        """The cheap model: by default the writer, or else at the writer's endpoint."""
        if not self.helper.model:
            own = self.helper.model_dump(exclude_defaults=True)
            return ChatConfig(**self.model_dump(include=set(ChatConfig.model_fields)) | own)
        if self.helper.base_url:
            return self.helper
        key = self.helper.api_key_env or self.api_key_env
        return self.helper.model_copy(update={"api_base": self.base_url, "api_key_env": key})


class EvaluationConfig(ChatConfig):
    qrels: UserPath | None = Field(
        None, description="[score the run](evaluation.md) when it is published"
    )
    relevance_threshold: int | None = Field(
        None, description="the least grade that is relevant; by default it follows the grades"
    )
    metrics: Annotated[tuple[str, ...], OneOrMore] = Field(
        (), description="by default a standard set"
    )
    nuggets: UserPath | None = Field(
        None, description="score the answers when they are published; also the weights of `gain`"
    )
    nugget_qrels: UserPath | None = Field(None, description="for `gain`")


class Config(BlockConfig):
    experiment: ExperimentConfig = Field(default_factory=ExperimentConfig)
    topics: TopicsConfig = Field(default_factory=TopicsConfig)
    execution: ExecutionConfig = Field(default_factory=ExecutionConfig)
    planning: PlanningConfig = Field(default_factory=PlanningConfig)
    retrieval: RetrievalConfig = Field(default_factory=RetrievalConfig)
    passage: PassageConfig = Field(default_factory=PassageConfig)
    nuggets: NuggetsConfig = Field(default_factory=NuggetsConfig)
    submission: SubmissionConfig = Field(default_factory=SubmissionConfig)
    inputs: InputsConfig = Field(default_factory=InputsConfig)
    generation: GenerationConfig = Field(default_factory=GenerationConfig)
    agent: AgentConfig = Field(default_factory=AgentConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    telemetry: TelemetryConfig = Field(default_factory=TelemetryConfig)

    @property
    def output_dir(self) -> Path:
        return self.experiment.output_dir or Path("outputs", self.experiment.id)

    @property
    def run_id(self) -> str:
        return self.submission.run_id or self.experiment.id

    @property
    def run_ids(self) -> dict[str, str]:
        """The run id of each ordering."""
        first, *further = self.submission.orderings
        return {first: self.run_id} | {name: f"{self.run_id}-{name[0]}" for name in further}

    @property
    def chat_models(self) -> dict[str, ChatConfig]:
        """The chat models in use, by the block that names each."""
        blocks = {"planning": self.planning, "nuggets": self.nuggets, "generation": self.generation}
        models: dict[str, ChatConfig] = {name: each for name, each in blocks.items() if each.chats}
        if self.generation.strategy == "multi_stage":
            models["generation.helper"] = self.generation.helper_model
        return models | ({"agent": self.agent} if self.agent.model else {})

    @model_validator(mode="after")
    def _chat_models_are_named(self) -> Self:
        judge = {"evaluation": self.evaluation} if self.evaluation.model else {}
        for name, chat in {**self.chat_models, **judge}.items():
            if not chat.model_name:
                raise ValueError(f"this strategy needs {name}.model")
            if not chat.base_url:
                raise ValueError(
                    f"{name}.model has no endpoint; set {name}.api_base (--base-url), or write "
                    f"'openrouter:{chat.model}'"
                )
        return self

    @model_validator(mode="after")
    def _run_ids_fit(self) -> Self:
        for run_id in self.run_ids.values():
            if len(run_id) > limits.RUN_ID_CHARACTERS:
                raise ValueError(
                    f"the run id '{run_id}' is over the track's {limits.RUN_ID_CHARACTERS} "
                    "characters; set a shorter submission.run_id"
                )
        return self

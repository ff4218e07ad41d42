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


PlainName = Annotated[str, AfterValidator(_plain_name)]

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
        None,
        description="The chat model's name on its server. `openrouter:NAME` names both a model and "
        "OpenRouter as its server.",
    )
    api_base: ApiBase | None = Field(
        None,
        description="The base URL of an OpenAI-compatible server, such as "
        "`http://127.0.0.1:8080/v1`.",
    )
    api_key_env: KeyVariable | None = Field(
        None,
        description="The name of the environment variable that holds the server's key. For "
        "openrouter.ai it is `OPENROUTER_API_KEY` by default.",
    )
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        Field(
            None,
            description="How much the model reasons before it replies: `none`, `minimal`, `low`, "
            "`medium`, `high`, `xhigh` or `max`.",
        )
    )
    temperature: float | None = Field(
        None,
        ge=0,
        le=2,
        description="The sampling temperature, from 0 to 2. If it is not set, the server uses its "
        "own.",
    )
    max_tokens: PositiveInt = Field(
        4000,
        description="The most tokens in one reply, reasoning included. Fewer are asked for if the "
        "model's context is too small.",
    )
    max_prompt_tokens: int = Field(
        48_000,
        ge=2000,
        description="The most tokens in one prompt. The weakest evidence is left out to stay "
        "within it.",
    )
    context_tokens: PositiveInt | None = Field(
        None,
        description="The size of the model's context. By default the server is asked. If it does "
        "not say, prompts stay within 12,000 tokens.",
    )
    input_usd_per_million: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="The price of a million prompt tokens, in dollars. By default it is the price "
        "that the server lists.",
    )
    output_usd_per_million: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="The price of a million reply tokens, in dollars. By default it is the price "
        "that the server lists.",
    )
    timeout_seconds: PositiveFloat = Field(
        600, description="How many seconds to wait for the reply to one request."
    )
    transport_max_attempts: int = Field(
        4,
        ge=1,
        le=20,
        description="How many times in all a request is sent when the server fails or cannot be "
        "reached.",
    )
    concurrency: PositiveInt = Field(
        4, description="How many calls to this model may be under way at once."
    )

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
        """OpenRouter may be behind a proxy, or at a regional address such as eu.openrouter.ai."""
        return self.names_openrouter or f".{self.host}".rstrip(".").endswith(".openrouter.ai")

    @property
    def key_name(self) -> str | None:
        at_openrouter = re.fullmatch(r"https://(\w+\.)?openrouter\.ai/api/v1", self.base_url)
        return self.api_key_env or ("OPENROUTER_API_KEY" if at_openrouter else None)


class AgentBudgetConfig(BlockConfig):
    """For one topic."""

    retrieval_calls: PositiveInt = Field(
        100,
        description="The most searches and further pages of snippets for one topic, over all of "
        "its agents.",
    )
    coordinator_calls: int = Field(
        80,
        ge=2,
        description="The most chat calls that the coordinator, or the writer, makes for one topic.",
    )
    researchers: PositiveInt = Field(
        20, description="The most researchers that the coordinator starts for one topic."
    )
    researchers_at_once: PositiveInt = Field(
        3, description="The most researchers that the coordinator starts in one round."
    )
    researcher_tool_calls: PositiveInt = Field(
        20, description="The most tool calls that one researcher makes."
    )
    researcher_searches: PositiveInt = Field(
        8, description="The most searches that one researcher makes."
    )
    researcher_snippet_pages: PositiveInt = Field(
        16, description="The most further pages of snippets that one researcher reads."
    )
    researcher_model_calls: PositiveInt = Field(
        30, description="The most chat calls that one researcher makes."
    )
    idle_calls: PositiveInt = Field(
        3,
        description="An agent stops searching after this many calls in a row that find nothing "
        "new.",
    )
    idle_rounds: PositiveInt = Field(
        2,
        description="The coordinator stops after this many rounds in a row that make no progress.",
    )


class AgentConfig(ChatConfig):
    """Naming a model makes it steer the search."""

    mode: Literal["coordinator", "writer"] = Field(
        "coordinator",
        description="Which [agent](agents.md) runs. `coordinator` shares the search among "
        "researchers, and `writer` searches and writes the answer itself.",
    )
    tools: Literal["native", "json"] = Field(
        "native",
        description="How the model calls its tools. `native` uses the server's tool calls, and "
        "`json` has the model write each call as JSON.",
    )
    documents: Literal["cited", "searched"] = Field(
        "cited",
        description="Which documents the agent's run holds. `cited` takes those that gave "
        "evidence, and `searched` applies `submission.selection` to all that were found.",
    )
    canonicalize: bool = Field(
        False,
        description="If true, the claims are made from the agent's evidence by `nuggets.strategy`. "
        "If false, the agent's own nuggets are the claims.",
    )
    budget: AgentBudgetConfig = Field(default_factory=AgentBudgetConfig)


class ExecutionConfig(BlockConfig):
    topic_workers: PositiveInt | None = Field(
        None,
        description="How many topics are worked on at once. By default it is 1, or the largest "
        "`concurrency` of the chat models in use. [Ray](many-machines.md#ray) has its own default.",
    )
    cache_dir: UserPath | None = Field(
        None,
        description="The folder of [the cache](cache.md). By default it is in your user's cache "
        "folder. The variable `TREC_RAG_CACHE_ROOT` overrides this key.",
    )
    max_cost_usd: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="The [most dollars](chat-models.md#cost) that the experiment's chat calls may "
        "cost, however often it is resumed. By default there is no cap.",
    )
    backend: Literal["local", "ray"] = Field(
        "local",
        description="Where topics run: `local` for this process, or `ray` for [a Ray "
        "cluster](many-machines.md#ray).",
    )
    ray_address: str | None = Field(
        None,
        pattern=r"^(auto|[\w.:\[\]-]+:\d+)$",
        description="The `HOST:PORT` of a Ray cluster's head, or `auto` to find one that is "
        "running. By default Ray starts on this machine alone, on loopback.",
    )
    gpus_per_worker: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of a GPU that each Ray worker takes, from 0 to 1. By default it is "
        "1 if the cluster has GPUs.",
    )


def traces_url(endpoint: str) -> str:
    """Where a collector takes spans."""
    return service_url(endpoint, "http://127.0.0.1:6006").removesuffix("/v1/traces") + "/v1/traces"


class TelemetryConfig(BlockConfig):
    enabled: bool = Field(False, description="Whether each command records a [trace](tracing.md).")
    include_text: bool = Field(
        False, description="Whether traces hold the text of queries, passages and chat messages."
    )
    endpoint: Text | None = Field(
        None,
        description="The address of the collector that traces are sent to. By default it is "
        "`PHOENIX_COLLECTOR_ENDPOINT`. With neither, nothing is sent.",
    )
    api_key_env: KeyVariable | None = Field(
        None, description="The name of the environment variable that holds the collector's key."
    )
    project: Text | None = Field(
        None,
        description="The Phoenix project that receives the traces. By default it is "
        "`PHOENIX_PROJECT_NAME`, or else `trec-rag`.",
    )
    trace_dir: UserPath | None = Field(
        None,
        description="The folder that traces are saved in. By default it is `traces/` in the "
        "experiment's folder.",
    )
    flush_seconds: float = Field(
        5,
        gt=0,
        le=600,
        description="The most seconds that a finished command waits for the collector.",
    )

    @model_validator(mode="after")
    def _usable_endpoint(self) -> Self:
        if self.endpoint:
            traces_url(self.endpoint)
        return self


class ExperimentConfig(BlockConfig):
    id: PlainName = Field(
        "default",
        description="The experiment's name. It also names the output folder and the run, unless "
        "their own keys are set.",
    )
    output_dir: UserPath | None = Field(
        None, description="The folder that results are written to. By default it is `outputs/ID`."
    )


class TopicsConfig(BlockConfig):
    path: UserPath | None = Field(
        None, description="The [file of questions](experiments.md#topics) to answer."
    )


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
        "local",
        description="How a question is split into [facets](ideas.md#facet-and-lane). `local` "
        "splits it by rule, `llm` asks a chat model, and `none` searches it whole.",
    )
    maximum_subnarratives: int = Field(
        8, ge=0, le=8, description="The most facets that a question is split into, from 0 to 8."
    )

    @property
    def most_subnarratives(self) -> int:
        return 0 if self.strategy == "none" else self.maximum_subnarratives


class RetrievalConfig(BlockConfig):
    corpus: UserPath | tuple[UserPath, ...] | None = Field(
        None,
        description="The [file, folder or index](corpora.md) to search, or a list of files and "
        "folders to [search together](corpora.md#several-sources).",
    )
    only: tuple[Text, ...] = Field(
        (),
        description="A glob, or a list of them. [Only the files or ids that "
        "match](corpora.md#searching-a-part-of-a-corpus) are searched.",
    )
    index: Text | None = Field(
        None,
        description="The name of a [hosted index](hosted-search.md) to search in place of a "
        "corpus.",
    )
    corpus_epoch: Text = Field(
        "1",
        description="A label for the hosted index's current content. Change it when the index "
        "changes, so that searches cached earlier are not used.",
    )
    run: UserPath | None = Field(
        None,
        description="A [published run](hosted-search.md#a-published-run) whose documents are "
        "searched again. `retrieval.corpus` then names the archive of their text.",
    )
    mode: Literal["sparse", "dense", "hybrid"] = Field(
        "sparse",
        description="How documents are retrieved: `sparse` by BM25, `dense` [by "
        "embeddings](corpora.md#dense-and-hybrid-search), or `hybrid` by both.",
    )
    query_sources: Annotated[tuple[QuerySource, ...], OneOrMore] = Field(
        get_args(QuerySource),
        description="Which texts are sent as queries. `original` is the whole question, and is "
        "required. A facet is searched by the planner's `keywords` if it has any, or else by its "
        "own text (`subnarrative`). With neither, it reranks the whole question's documents.",
    )
    documents_per_query: PositiveInt = Field(
        1000, description="How many documents each search retrieves."
    )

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
        DEFAULT_SCORER,
        description="The [cross-encoder that scores passages](models.md#choosing-a-scorer), as a "
        "name on the Hugging Face Hub or as a folder.",
    )
    revision: Text | None = Field(
        None,
        description="The commit, branch or tag of that model. By default it is the commit that the "
        "model had when it was first used.",
    )
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|(cuda|rocm)(:\d+)?)$",
        description="[Where the scorer runs](gpus.md): `auto`, `cpu`, `cuda`, `cuda:N`, `rocm` or "
        "`mps`.",
    )
    precision: Literal["auto"] | Precision = Field(
        "auto",
        description="The number format that the scorer computes in: `fp32`, `bf16`, `fp16` or "
        "`int8`. `auto` [chooses for the model and the device](models.md#engines-and-precision).",
    )
    overflow: Literal["windows", "truncate"] = Field(
        "windows",
        description="What happens when a query and a passage are too long for the scorer. "
        "`windows` scores the passage in parts and takes the best score. `truncate` cuts the text "
        "off, as `CrossEncoder` does.",
    )
    scoring_budget: PositiveInt | Literal["all"] = Field(
        100,
        description="How many passages the scorer reads for each [lane](ideas.md#facet-and-lane). "
        "`all` scores every passage of every document within `rerank_depth`.",
    )
    rerank_depth: PositiveInt | None = Field(
        None,
        description="How many of a lane's best documents supply the passages to score. By default "
        "it equals `scoring_budget`.",
    )
    ranking: Literal["fused", "cross_encoder", "bm25"] = Field(
        "fused",
        description="How passages and documents are ranked. `fused` combines BM25 with the scorer, "
        "`cross_encoder` uses the scorer alone, and `bm25` does not use the scorer.",
    )
    passages_per_query: PositiveInt = Field(
        100, description="How many of a lane's best passages are kept to choose evidence from."
    )
    chunk_max_characters: int = Field(
        1000,
        ge=50,
        description="The most characters in a passage. Documents are cut into passages of up to "
        "this size.",
    )
    chunk_overlap_characters: int = Field(
        0, ge=0, description="The most characters that neighbouring passages share."
    )

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.chunk_overlap_characters >= self.chunk_max_characters:
            raise ValueError("chunk_overlap_characters must be less than chunk_max_characters")
        return self


class NuggetsConfig(_MayChat):
    WITHOUT_MODEL, WITH_MODEL = ("extractive",), "llm"
    strategy: Literal["extractive", "llm"] = Field(
        "extractive",
        description="How [claims](ideas.md#nugget-and-claim) are made from the evidence. "
        "`extractive` takes one from each group of similar quotes, and `llm` has a chat model "
        "write them.",
    )
    evidence_budget_per_subnarrative: PositiveInt = Field(
        40, description="The most quotes that are kept as evidence for each lane."
    )
    maximum_claims_per_subnarrative: PositiveInt = Field(
        20, description="The most claims that are kept for each lane."
    )
    maximum_supporting_documents_per_claim: PositiveInt = Field(
        3, description="The most documents that are listed in support of one claim."
    )


class SubmissionConfig(BlockConfig):
    team_id: Text = Field(
        "trec-rag", description="Your team's name, as it is registered with the track."
    )
    run_id: PlainName | None = Field(
        None,
        description="The run's name in the submitted files, of at most 20 characters with any "
        "ordering's suffix. By default it is `experiment.id`.",
    )
    run_desc: Text = Field(
        "Cited answers from passages found by BM25 and a cross-encoder.",
        description="One line that describes your method, for the answers file.",
    )
    selection: SelectionRule = Field(
        "useful",
        description="The rule for [which documents the run holds](selection.md): `useful`, `lean`, "
        "`reference` or `all`.",
    )
    least_chance: float = Field(
        0.4,
        ge=0,
        le=1,
        description="The lowest estimated chance of being useful, from 0 to 1, at which the "
        "`useful` rule submits a document. A few of the most relevant are added even below it. "
        "A lower value gives more documents and more recall.",
    )
    orderings: Annotated[tuple[Ordering, ...], OneOrMore] = Field(
        ("useful",),
        min_length=1,
        description="[How the submitted documents are ordered](selection.md#orderings): `useful`, "
        "`fused`, `narrative`, `combo` or `breadth`. Each one that is listed gives a run file.",
    )

    @model_validator(mode="after")
    def _orderings_differ(self) -> Self:
        if len(set(self.orderings)) < len(self.orderings):
            raise ValueError("orderings must not name one twice")
        return self


class InputsConfig(BlockConfig):
    handoff_manifest: UserPath | None = Field(
        None,
        description="The [handoff](ideas.md#handoff) file of another experiment. Answers are then "
        "written from its evidence, and nothing is searched.",
    )


class GenerationConfig(_MayChat):
    WITHOUT_MODEL, WITH_MODEL = ("extractive",), "single_pass"
    strategy: Literal["extractive", "single_pass", "multi_stage"] = Field(
        "extractive",
        description="How answers are written. `extractive` quotes the corpus, while [`single_pass` "
        "and `multi_stage`](chat-models.md#writing) use a chat model.",
    )
    maximum_words: int = Field(
        limits.ANSWER_WORDS,
        ge=50,
        le=limits.ANSWER_WORDS,
        description="The most words in an answer, headings included. It may be from 50 to the "
        "track's limit of 1,024.",
    )
    headings: bool = Field(
        True, description="Whether an answer has a heading for each part of the question."
    )
    verify: bool = Field(
        True,
        description="Whether the citations that a chat model wrote are [verified and "
        "repaired](chat-models.md#verify-and-repair).",
    )
    helper: ChatConfig = Field(
        default_factory=ChatConfig,
        description="A second, cheaper [chat model](#chat-models) that plans and checks for "
        "`multi_stage`. By default it is the writing model. If it names no server, it uses that "
        "model's.",
    )

    @property
    def helper_model(self) -> ChatConfig:
        """The helper's config. Its model and its endpoint each default to the writer's."""
        if not self.helper.model:
            own = self.helper.model_dump(exclude_defaults=True)
            return ChatConfig(**self.model_dump(include=set(ChatConfig.model_fields)) | own)
        if self.helper.base_url:
            return self.helper
        key = self.helper.api_key_env or self.api_key_env
        return self.helper.model_copy(update={"api_base": self.base_url, "api_key_env": key})


class EvaluationConfig(ChatConfig):
    qrels: UserPath | None = Field(
        None,
        description="A file of relevance judgments. If it is set, the run is "
        "[scored](evaluating-runs.md) whenever it is published.",
    )
    relevance_threshold: int | None = Field(
        None,
        description="The lowest grade that counts as relevant. By default it is 2 if the grades "
        "reach 3, and otherwise 1.",
    )
    metrics: Annotated[tuple[str, ...], OneOrMore] = Field(
        (),
        description="The [metrics](evaluating-runs.md#metrics) to score the run by, such as "
        "`[ndcg@10, set_P]`. By default a standard set is used.",
    )
    nuggets: UserPath | None = Field(
        None,
        description="A file of [facts that a good answer states](evaluating-nuggets.md). If it is "
        "set, the answers are scored whenever they are published. It also gives the metric `gain` "
        "its weights.",
    )
    nugget_qrels: UserPath | None = Field(
        None,
        description="A file that says which documents support which nuggets. The metric `gain` "
        "needs it.",
    )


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

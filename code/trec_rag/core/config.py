"""An experiment's settings."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from trec_rag.core import limits

DEFAULT_SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"

Precision = Literal["fp32", "bf16", "fp16", "int8"]
QuerySource = Literal["original", "subnarrative"]
Ordering = Literal["fused", "narrative", "combo", "breadth"]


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


class Experiment(Block):
    id: Name = "default"
    output_dir: UserPath | None = None


class Topics(Block):
    path: UserPath | None = None


class Execution(Block):
    topic_workers: PositiveInt = 1
    cache_dir: UserPath | None = None


class Planning(Block):
    strategy: Literal["local", "none"] = "local"
    maximum_subnarratives: int = Field(8, ge=0, le=8)


class Retrieval(Block):
    corpus: UserPath | None = None
    index: Text | None = None
    corpus_epoch: Text = "1"
    run: UserPath | None = None
    query_sources: Annotated[tuple[QuerySource, ...], OneOrMore] = ("original", "subnarrative")
    documents_per_query: PositiveInt = 1000

    @model_validator(mode="after")
    def _narrative_is_searched(self) -> Self:
        if "original" not in self.query_sources:
            raise ValueError("query_sources must include 'original'")
        return self


class Passage(Block):
    model: Text = DEFAULT_SCORER
    revision: Text | None = None
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|(cuda|rocm)(:\d+)?)$")
    precision: Literal["auto"] | Precision = "auto"
    overflow: Literal["windows", "truncate"] = "windows"
    scoring_budget: PositiveInt | Literal["all"] = 100
    ranking: Literal["fused", "cross_encoder"] = "fused"
    passages_per_query: PositiveInt = 100
    chunk_max_characters: int = Field(1000, ge=50)
    chunk_overlap_characters: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.chunk_overlap_characters >= self.chunk_max_characters:
            raise ValueError("chunk_overlap_characters must be less than chunk_max_characters")
        return self


class Nuggets(Block):
    strategy: Literal["extractive"] = "extractive"
    evidence_budget_per_subnarrative: PositiveInt = 40
    maximum_claims_per_subnarrative: PositiveInt = 20
    maximum_supporting_documents_per_claim: PositiveInt = 3


class Submission(Block):
    team_id: Text = "trec-rag"
    run_id: Name | None = None
    run_desc: Text = "Cited answers from passages found by BM25 and a cross-encoder."
    selection: Literal["fused", "reference"] = "fused"
    orderings: Annotated[tuple[Ordering, ...], OneOrMore] = Field(("fused",), min_length=1)

    @model_validator(mode="after")
    def _orderings_differ(self) -> Self:
        if len(set(self.orderings)) < len(self.orderings):
            raise ValueError("orderings must not name one twice")
        return self


class Inputs(Block):
    handoff_manifest: UserPath | None = None


class Generation(Block):
    strategy: Literal["extractive"] = "extractive"
    maximum_words: int = Field(limits.ANSWER_WORDS, ge=50, le=limits.ANSWER_WORDS)
    headings: bool = True


class Config(Block):
    experiment: Experiment = Field(default_factory=Experiment)
    topics: Topics = Field(default_factory=Topics)
    execution: Execution = Field(default_factory=Execution)
    planning: Planning = Field(default_factory=Planning)
    retrieval: Retrieval = Field(default_factory=Retrieval)
    passage: Passage = Field(default_factory=Passage)
    nuggets: Nuggets = Field(default_factory=Nuggets)
    submission: Submission = Field(default_factory=Submission)
    inputs: Inputs = Field(default_factory=Inputs)
    generation: Generation = Field(default_factory=Generation)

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

    @model_validator(mode="after")
    def _run_ids_fit(self) -> Self:
        for run_id in self.run_ids.values():
            if len(run_id) > limits.RUN_ID_CHARACTERS:
                raise ValueError(
                    f"the run id '{run_id}' is over the track's {limits.RUN_ID_CHARACTERS} "
                    "characters; set a shorter submission.run_id"
                )
        return self

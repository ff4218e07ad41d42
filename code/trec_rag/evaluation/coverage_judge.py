"""Whether some claims answer an obligation: by the small local models, or by a chat model."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, create_model

from trec_rag.core.cache import Cache
from trec_rag.core.chat import BadReply, Chat, size_of
from trec_rag.core.hashing import key_of
from trec_rag.evaluation.judging import LocalJudge
from trec_rag.evaluation.labelling import PROMPTS
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.scorer import JudgeScorer

# Cuts on the best claim's logit, fitted by code/benchmarks/coverage_judge.py.
PARTIAL_FROM, FULL_FROM = -1.0, 2.0
_CANDIDATES, _MOST_SHOWN = 12, 5


class Case(NamedTuple):
    asked: str
    question: str
    claims: Sequence[str]


# 1, 0.5 or 0, and the places of the claims that earn it.
Verdict = tuple[float, list[int]]


class Covered(BaseModel):
    label: Literal["full", "partial", "unsupported"]
    claims: list[str]


class ClaimMatcher:
    def __init__(self, cache: Cache) -> None:
        self._embedder = CachedEmbedder(cache)
        self._scorer = JudgeScorer(cache)

    def judge(self) -> LocalJudge[Case, Verdict]:
        models = key_of(self._embedder.identity, self._scorer.identity, PARTIAL_FROM, FULL_FROM)
        return LocalJudge(
            "local coverage judge",
            {"models": models},
            lambda cases: list(map(self._verdict, cases)),
        )

    def logits(self, case: Case) -> dict[int, float]:
        """For the closest claims, best first. A claim must fit both the request and its subject."""
        vectors = self._embedder.embed([case.question, *case.claims])
        closest = np.argsort(-(vectors[1:] @ vectors[0]), kind="stable")[:_CANDIDATES].tolist()
        scores = [
            self._scorer.score([(query, case.claims[n]) for n in closest])
            for query in (case.asked, case.question)
        ]
        return dict(
            sorted(
                zip(closest, np.minimum(*scores).tolist(), strict=True), key=lambda each: -each[1]
            )
        )

    def _verdict(self, case: Case) -> Verdict:
        logits = self.logits(case)
        for value, cut in ((1.0, FULL_FROM), (0.5, PARTIAL_FROM)):
            if earning := [place for place, logit in logits.items() if logit >= cut]:
                return value, earning[:_MOST_SHOWN]
        return 0.0, []


def ask_coverage(chat: Chat, cases: Sequence[Case]) -> list[Verdict]:
    """For the obligations of one topic, which share its claims."""
    claims = {f"C{number}": text for number, text in enumerate(cases[0].claims, 1)}
    items = {f"item_{number}": case.question for number, case in enumerate(cases, 1)}
    data = {"claims": claims, **items}
    if size_of(data) > chat.room:
        raise BadReply("a topic's claims do not fit; raise evaluation.context_tokens")
    fields: dict[str, Any] = dict.fromkeys(items, (Covered, ...))
    reply = chat.ask(
        PROMPTS("coverage"), data, create_model("Coverage", **fields), {"claims": list(claims)}
    )
    verdicts = []
    for _, found in reply:
        value = {"full": 1.0, "partial": 0.5, "unsupported": 0.0}[found.label]
        places = [int(handle[1:]) - 1 for handle in dict.fromkeys(found.claims) if handle in claims]
        # A label that rests on no real claim is not support.
        verdicts.append((value, places[:_MOST_SHOWN]) if value and places else (0.0, []))
    return verdicts

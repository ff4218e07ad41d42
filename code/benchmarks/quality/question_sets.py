"""The question sets, each split by a seed into questions to tune on and questions to report on."""

import json
import random
from pathlib import Path
from typing import Literal, NamedTuple

from trec_rag.core.records.documents import Span

Split = Literal["tuning", "held out"]

# The sets whose evidence is a stretch of text. That of the filings is a page.
SPAN_SETS = ("excerpts", "clapnq", "xquad-en")
_ANSWERED = {"held out": slice(0, 150), "tuning": slice(150, 350)}
_MOST_UNANSWERED = 100
_SHORT_NAMES = {"johnson": "jnj", "mgmresorts": "mgm", "americanexpress": "amex"}


class Question(NamedTuple):
    id: str
    text: str
    # Empty if the corpus does not answer it.
    evidence: list[dict]

    @property
    def company(self) -> str:
        return company_of(self.evidence[0]["document_id"])

    @property
    def names_its_company(self) -> bool:
        said = self.text.lower().replace(" ", "")
        return self.company in said or _SHORT_NAMES.get(self.company, self.company) in said

    def is_held_by(self, span: Span) -> bool:
        """The span and some evidence share half of the shorter one, or are on one page."""
        for each in self.evidence:
            if each["document_id"] != span.document_id:
                continue
            if "page" in each:
                if each["page"] == span.place.page:
                    return True
                continue
            shared = min(span.end, each["end"]) - max(span.start, each["start"])
            if 2 * shared >= min(span.end - span.start, each["end"] - each["start"]):
                return True
        return False


def corpus_of(data: Path, name: str) -> Path:
    folder = data / "questions" / name
    return folder / "corpus" if (folder / "corpus").is_dir() else folder / "corpus.jsonl.gz"


def company_of(filing: str) -> str:
    return filing.partition("_")[0].lower()


def others_of(filings: Path, question: Question) -> dict[str, list[str]]:
    """The override that hides the filings of the company that a question asks about."""
    names = sorted(path.name for path in filings.iterdir())
    return {"retrieval.only": [name for name in names if company_of(name) != question.company]}


def questions_of(data: Path, name: str, split: Split) -> list[Question]:
    lines = (data / "questions" / name / "questions.jsonl").read_bytes().splitlines()
    rows = map(json.loads, lines)
    questions = [Question(row["id"], row["question"], row["evidence"]) for row in rows]
    random.Random(0).shuffle(questions)
    half = slice(int(split == "tuning"), None, 2)
    if name not in SPAN_SETS:
        return questions[half]
    answered = [each for each in questions if each.evidence]
    unanswered = [each for each in questions if not each.evidence]
    return answered[_ANSWERED[split]] + unanswered[half][:_MOST_UNANSWERED]

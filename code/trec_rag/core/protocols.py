"""The services that a stage may ask for, as Protocols."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trec_rag.core.records.documents import Document
from trec_rag.core.records.retrieval import Hit, Topic

Floats = NDArray[np.float32]
Pair = tuple[str, str]


class Service(Protocol):
    @property
    def identity(self) -> dict[str, str]:
        """All that its results depend on, under the config keys that set it."""


class Corpus(Service, Protocol):
    def search(self, query: str, depth: int, topic: Topic | None = None) -> list[Hit]:
        """The best matches first. An outage raises `Unavailable`.

        For the empty string, a local corpus gives its documents in the order of their ids, each
        with the score 1, and any other corpus gives none.
        """

    def suggestions(self, text: str) -> dict[str, str]:
        """Each content word that no document holds in any form, as it was typed.

        Its value is the nearest word that the documents do hold, or '' if none is close. Only a
        local corpus knows its words, and any other gives {}.
        """

    def documents(self, bodies: Mapping[str, str]) -> dict[str, Document]:
        """Documents by id, given the body key of each."""


class Scorer(Service, Protocol):
    def score(self, pairs: Sequence[Pair]) -> Floats:
        """The raw logit of each (query, passage)."""


class Extracts(NamedTuple):
    """For each token of a passage, the best answer that starts there."""

    # In characters.
    starts: Floats
    ends: Floats
    # The log-odds of that answer against there being none.
    margins: Floats


class Reader(Service, Protocol):
    def read(self, pairs: Sequence[Pair]) -> list[Extracts]:
        """For each (question, passage). The end of a very long passage is not read."""


class Embedder(Service, Protocol):
    def embed(self, texts: Sequence[str]) -> Floats:
        """One row of unit length for each text."""


class Support(NamedTuple):
    """How far a passage bears a sentence out: fully, partly or not."""

    label: Literal["FS", "PS", "NS"]
    # From 0 to 1, for ordering citations.
    strength: float
    # So weak that the sentence may be removed on the verifier's word alone.
    hopeless: bool


class Verifier(Service, Protocol):
    def verify(self, pairs: Sequence[Pair]) -> list[Support]:
        """For each (sentence, passage)."""

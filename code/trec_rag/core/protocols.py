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
        """Everything that the service's results depend on, by the config key that sets it."""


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
        """Documents by id. `bodies` maps each id to the document's cache key (`Hit.body`)."""


class Scorer(Service, Protocol):
    def score(self, pairs: Sequence[Pair]) -> Floats:
        """The raw logit of each (query, passage)."""


class Extracts(NamedTuple):
    """For each token of a passage, the best answer that starts there."""

    # Character offsets in the passage.
    starts: Floats
    ends: Floats
    # The log-odds of that answer against there being none.
    margins: Floats


class Reader(Service, Protocol):
    def read(self, pairs: Sequence[Pair]) -> list[Extracts]:
        """The answers in each (question, passage). The end of a very long passage is not read."""


class Embedder(Service, Protocol):
    def embed(self, texts: Sequence[str]) -> Floats:
        """One row of unit length for each text."""


class Support(NamedTuple):
    """Whether a passage supports a sentence fully (FS), partly (PS) or not at all (NS)."""

    label: Literal["FS", "PS", "NS"]
    # From 0 to 1, for ordering citations.
    strength: float
    # Support is so weak that the sentence may be removed without further checks.
    hopeless: bool


class Verifier(Service, Protocol):
    def verify(self, pairs: Sequence[Pair]) -> list[Support]:
        """The support for each (sentence, passage)."""

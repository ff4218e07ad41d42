"""Token ids, worked out once for a text however many lanes it is scored for."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Ids = NDArray[np.int32]

_MOST_TEXTS = 20_000


class Tokens:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._known: dict[str, Ids] = {}

    def of(self, texts: Iterable[str]) -> dict[str, Ids]:
        """Without special tokens."""
        known = self._known = self._known if len(self._known) < _MOST_TEXTS else {}
        wanted = dict.fromkeys(texts)
        new = [text for text in wanted if text not in known]
        for text, found in zip(
            new, self.tokenizer.encode_batch_fast(new, add_special_tokens=False), strict=True
        ):
            known[text] = np.array(found.ids, np.int32)
        return {text: known[text] for text in wanted}

    def offsets(self, text: str) -> list[tuple[int, int]]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).offsets)


class Template:
    """The special tokens and type ids that a tokenizer puts around one text, or two."""

    def __init__(self, tokenizer: Tokenizer, texts: int) -> None:
        probe = tokenizer.encode("a", "a" if texts == 2 else None)
        # A special token, or else the number of the text that stands there.
        slots = dict.fromkeys(
            (None, place) if text is None else (text, None)
            for place, text in enumerate(probe.sequence_ids)
        )
        self._slots = [
            (
                text,
                np.array([probe.ids[place or 0]], np.int32),
                probe.type_ids[probe.sequence_ids.index(text) if place is None else place],
            )
            for text, place in slots
        ]
        self.size = sum(text is None for text, _, _ in self._slots)

    def fill(self, texts: list[Ids], window: int) -> tuple[Ids, Ids]:
        """Token and type ids. What is too long loses its end, the longer text first."""
        room = window - self.size
        if sum(map(len, texts)) > room:
            order = sorted(range(len(texts)), key=lambda n: len(texts[n]))
            texts = list(texts)
            for left, n in zip(range(len(texts), 0, -1), order, strict=True):
                texts[n] = texts[n][: room // left]
                room -= len(texts[n])
        parts = [special if text is None else texts[text] for text, special, _ in self._slots]
        types = np.array([kind for *_, kind in self._slots], np.int32)
        return np.concatenate(parts), types.repeat([len(part) for part in parts])

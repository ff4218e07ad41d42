"""Choosing an engine for a model, and verifying that an optimized one is right on this machine.

A *path* is an engine at a precision. Its *proof* compares it with the plain (unoptimized fp32) path
on a few probes, once per processor, device, library versions and model. A failed path is not used.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import ValidationError

from trec_rag.core.config.schema import Precision
from trec_rag.core.errors import InputError
from trec_rag.core.protocols import Floats, Pair
from trec_rag.core.records.documents import Record
from trec_rag.core.storage import files
from trec_rag.core.storage.hashing import key_of
from trec_rag.models.engines import devices
from trec_rag.models.engines.bert import Encoder, ModelTask, PlainEncoder, Tokens
from trec_rag.models.engines.cpu import FOLDER, CpuEncoder
from trec_rag.models.engines.runtime import ENGINE_VERSION, processor
from trec_rag.models.hub import ModelRef, download

# A relevant passage, an irrelevant one, and one long enough to use other kernels. None ends in a
# full stop, which a causal reranker's two paths would tokenize differently.
_PROBES = [
    ("What causes the tides", "Tides are caused by the gravity of the Moon"),
    ("What causes the tides", "Wild yeast makes sourdough rise"),
    (
        "Why was the harbour closed",
        "The harbour at Skagen handles about 1,200 ships a year, most of them trawlers that land "
        "herring and mackerel. Its outer wall was built in 1907, and lengthened twice. In March, "
        "a storm from the north-east moved so much sand into the channel that only small boats "
        "could pass, and ferries were sent to Frederikshavn for nine days. Dredging cost 4.5 "
        "million kroner. The council has since asked whether a second breakwater would pay for "
        "itself; engineers doubt it, because the current would carry the sand around its end",
    ),
]
# How far a reduced-precision path may be from the plain path: as a fraction of the probes' score
# range (scoring), as the distance between unit vectors (embedding), and in logits (reading). On
# x86, int8 differs by up to a third of these limits.
_LIMITS: dict[ModelTask, float] = {"scoring": 0.05, "embedding": 0.2, "reading": 3.0}
_FP32_LIMIT = 0.01


class Engine(Protocol):
    name: str
    # The model's maximum input length in tokens, and how many of them its template takes.
    window: int
    template_tokens: int
    tokens: Tokens

    def score(self, pairs: Sequence[Pair]) -> Floats: ...


class Variant(NamedTuple):
    # True for the OpenVINO graph and the packed causal reranker; false for NumPy and CrossEncoder.
    tuned: bool
    precision: Precision


_PLAIN = Variant(False, "fp32")


class ProofResult(Record):
    path: str
    # None if the path failed to run, or gave NaN or infinity.
    difference: float | None
    limit: float

    @property
    def agrees(self) -> bool:
        return self.difference is not None and self.difference <= self.limit

    def __str__(self) -> str:
        if self.difference is None:
            return f"{self.path} gives no numbers"
        outcome = "agrees with" if self.agrees else "differs from"
        gap = f"off by {self.difference:.2g}, limit {self.limit:.2g}"
        return f"{self.path} {outcome} the plain path ({gap})"


class Engines:
    """The ways to run one model on one device, from the requested precision down to fp32."""

    def __init__(
        self, model: ModelRef, task: ModelTask, precision: Precision, device: str, root: Path
    ) -> None:
        self._model, self._task, self._root = model, task, root
        self.device, self.uses_torch = device, device != "cpu" or not model.convertible
        variants = [Variant(True, precision), Variant(True, "fp32")]
        if self.uses_torch:
            if precision == "int8":
                raise InputError(
                    "passage.precision: int8 is for BERT-like models on a CPU. Use 'auto'."
                )
            devices.require_torch(f"The model '{model.name}'")
            variants.insert(1, Variant(False, precision))
        self._variants = [variant for variant in variants if variant != _PLAIN]
        # The results for the variants that `choose` tried, in order.
        self.proofs: dict[Variant, ProofResult] = {}
        self._proven: Any = None

    def choose(self) -> Variant:
        """Return the fastest variant that passes its proof. A saved proof loads no model."""
        for variant in self._variants:
            if variant not in self.proofs:
                self.proofs[variant] = self._prove(variant)
            if self.proofs[variant].agrees:
                return variant
        return _PLAIN

    def load(self) -> Any:
        chosen = self.choose()
        return self._proven or self._load(chosen, self.device)

    def _prove(self, variant: Variant) -> ProofResult:
        machine = _machine(self.device, self.uses_torch)
        key = key_of(ENGINE_VERSION, _PROBES, machine, self._model.revision, self._task, variant)
        # Proofs lie with the converted models, which bundles omit and which Ray's topics share.
        path = self._root / FOLDER / ".proofs" / f"{key[:24]}.json"
        with suppress(FileNotFoundError, ValidationError):
            return ProofResult.model_validate_json(path.read_bytes())
        limit = _FP32_LIMIT if variant.precision == "fp32" else _LIMITS[self._task]
        expected = self._expected
        if self._task == "scoring":
            limit *= max(1.0, float(np.ptp(expected[0])))
        try:
            engine = self._load(variant, self.device)
            difference = self._difference(self._probe(engine), expected)
        except RuntimeError:
            # The engine may have run out of memory, so this result is not saved.
            name = f"{'torch' if self.uses_torch else CpuEncoder.name} {variant.precision}"
            return ProofResult(path=name, difference=None, limit=limit)
        name = f"{engine.name} {variant.precision}"
        proof = ProofResult(path=name, difference=difference, limit=limit)
        files.make_own_folder(path.parent.parent)
        files.write_atomically(path, proof.model_dump_json())
        if proof.agrees:
            self._proven = engine
        return proof

    @cached_property
    def _expected(self) -> list[Floats]:
        return self._probe(self._load(_PLAIN, "cpu"))

    def _probe(self, engine: Any) -> list[Floats]:
        if self._task == "scoring":
            return [engine.score(_PROBES)]
        if self._task == "embedding":
            return [row / np.linalg.norm(row) for row in engine.run([p[1:] for p in _PROBES])]
        return list(engine.run(_PROBES))

    def _difference(self, found: list[Floats], expected: list[Floats]) -> float | None:
        norm = 2 if self._task == "embedding" else math.inf
        # A reader also gives logits for its padding.
        gaps = [one[: len(other)] - other for one, other in zip(found, expected, strict=True)]
        largest = float(np.max([np.linalg.norm(gap, norm) for gap in gaps]))
        return largest if math.isfinite(largest) else None

    def _load(self, variant: Variant, device: str) -> Engine:
        if self.uses_torch:
            from trec_rag.models.engines.pytorch import load_scorer

            return load_scorer(self._model, variant.precision, device, packed=variant.tuned)
        if variant.tuned:
            return CpuEncoder(self._model, variant.precision, self._task, self._root)
        return PlainEncoder(download(self._model, for_conversion=True), self._task)


def _machine(device: str, uses_torch: bool) -> list[str]:
    """Describe the hardware and libraries that a proof depends on. Only CUDA imports torch."""
    libraries = ["torch", "transformers", "sentence-transformers"] if uses_torch else ["openvino"]
    machine = [processor(), device.partition(":")[0], *map(version, libraries)]
    if device.startswith("cuda"):
        import torch

        machine.append(torch.cuda.get_device_name(device))
    return machine


class BuiltInModel:
    """A model that no setting changes. It loads on first use, in int8 if that passes its proof.

    Every path that may run agrees with the plain path, so the identity names no precision, and
    cached results can be shared between machines.
    """

    def __init__(self, model: ModelRef, task: ModelTask, root: Path) -> None:
        self.identity = f"{model.name}@{model.revision} v{ENGINE_VERSION}"
        self.engines = Engines(model, task, "int8", "cpu", root)
        self._encoder: Encoder | None = None
        self._lock = threading.Lock()

    def encoder(self) -> Encoder:
        with self._lock:
            self._encoder = self._encoder or self.engines.load()
            return self._encoder

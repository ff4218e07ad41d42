"""The devices, the engine and the models."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from trec_rag.core.cache import Cache
from trec_rag.core.config_blocks import Passage
from trec_rag.core.errors import CacheMiss, TrecRagError
from trec_rag.models import devices, hub
from trec_rag.models.checkpoint import Task
from trec_rag.models.engines import BuiltInModel, Engines
from trec_rag.models.runtime import openvino
from trec_rag.models.scorer import scoring_engines, wanted_precision
from trec_rag.workflows.doctor.finding import Finding

_PAIR = ("What causes the tides?", "Tides are caused by the gravity of the Moon and the Sun.")
_BUILT_IN: list[tuple[str, hub.ModelRef, Task]] = [
    ("embedder", hub.EMBEDDER, "embedding"),
    ("reader", hub.READER, "reading"),
    ("judges' scorer", hub.SCORER, "scoring"),
]
_REMEDY = "See docs/many-machines.md for the right torch, or set passage.device: cpu."


def model_findings(settings: Passage, cache: Cache) -> Iterator[Finding]:
    processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    yield Finding("cpu", "ok", f"{processor} ({platform.machine()}), {os.cpu_count()} threads")
    yield _gpu()
    try:
        yield from _scorer(settings, cache)
    except CacheMiss:
        yield _not_downloaded("scorer", settings.model)
    except (TrecRagError, OSError) as error:
        yield Finding("scorer", "problem", str(error))
    for name, model, task in _BUILT_IN:
        folder = _folder_of(model)
        if model != hub.SCORER:
            yield _presence(name, model, folder)
        try:
            if folder:
                yield _proof(name, BuiltInModel(model, task, cache.root).engines, cache)
        except (TrecRagError, OSError) as error:
            yield Finding(f"{name} proof", "problem", str(error))


def _gpu() -> Finding:
    if (device := devices.choose_device("auto")) == "cpu":
        return Finding("gpu", "note", "none found; one needs its driver and the extra 'torch'")
    import torch

    names = [f"cuda:{n} {torch.cuda.get_device_name(n)}" for n in range(torch.cuda.device_count())]
    return Finding("gpu", "ok", f"{', '.join(names) or device}; torch {torch.__version__}")


def _scorer(settings: Passage, cache: Cache) -> Iterator[Finding]:
    model = hub.resolve(settings.model, settings.revision, cache)
    precision = wanted_precision(model, settings)
    engines = scoring_engines(model, precision, settings, cache)
    device, folder = engines.device, _folder_of(model)
    yield _presence("scorer", model, folder)
    if not folder:
        engine = "torch" if engines.uses_torch else "OpenVINO"
        yield Finding("engine", "ok", f"{engine} on {device}, {precision} if it passes its proof")
        return
    if engines.uses_torch:
        # Given a name, the torch engine would ask the Hub for its list of files.
        engines = scoring_engines(hub.resolve(str(folder), None, cache), precision, settings, cache)
    try:
        yield _proof("scorer", engines, cache)
        loaded = engines.load()
        yield Finding("engine", "ok", f"{loaded.name} on {device}, {engines.choose().precision}")
        (logit,) = loaded.score([_PAIR]).tolist()
    except RuntimeError as error:
        # torch can list a GPU for which it has no kernels.
        said = " ".join(str(error).split())[:200]
        raise TrecRagError(f"It does not run on {device} ({said}). {_REMEDY}") from error
    if not math.isfinite(logit):
        raise TrecRagError(f"It gives no number on {device}. Try passage.precision: fp32.")
    yield Finding("scored pair", "ok", f"{logit:.2f} on {device}, for '{_PAIR[0]}' and its answer")


def _proof(name: str, engines: Engines, cache: Cache) -> Finding:
    # The verdicts are kept, and only a cache that may be written to makes its folder.
    Cache(cache.root).close()
    engines.choose()
    verdicts = list(engines.verdicts.values())
    said = list(map(str, verdicts))
    if not verdicts[-1].agrees:
        said.append("the plain path runs")
    return Finding(f"{name} proof", "ok" if verdicts[0].agrees else "note", "; ".join(said))


def _folder_of(model: hub.ModelRef) -> Path | None:
    """Where the model's files are, if they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if model.is_folder:
        return Path(model.name)
    config = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    if model.convertible:
        return folder if all((folder / name).exists() for name in hub.CONVERTED_FILES) else None
    return folder if any(p.suffix in (".safetensors", ".bin") for p in folder.iterdir()) else None


def _presence(name: str, model: hub.ModelRef, folder: Path | None) -> Finding:
    if not folder:
        return _not_downloaded(name, model.name)
    state = "is a local folder" if model.is_folder else f"at {model.revision[:12]} is downloaded"
    return Finding(name, "ok", f"{model.name} {state}")


def _not_downloaded(name: str, model: str) -> Finding:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return Finding(
            name, "problem", f"{model} is not downloaded. Unset HF_HUB_OFFLINE, and run."
        )
    return Finding(name, "note", f"{model} is not downloaded; its first use needs huggingface.co")

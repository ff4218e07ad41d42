"""Checking a machine: devices, models, cache, inputs and endpoints. No check shows a key."""

import math
import os
import platform
import shutil
import socket
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from trec_rag.core.config.schema import Config, PassageConfig
from trec_rag.core.errors import CacheMiss, InputError, TrecRagError, how_to_install
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.corpus.local.corpus import refuse_indexes
from trec_rag.corpus.local.sources import distinct
from trec_rag.corpus.pyserini.endpoint import read_endpoint
from trec_rag.corpus.pyserini.lucene import lucene_commits
from trec_rag.models import hub
from trec_rag.models.engines import devices
from trec_rag.models.engines.bert import ModelTask
from trec_rag.models.engines.proof import BuiltInModel, Engines
from trec_rag.models.engines.runtime import openvino
from trec_rag.models.scorer import scoring_engines, wanted_precision

_API_KEYS = ("HF_TOKEN", "OPENROUTER_API_KEY", "PYSERINI_API_TOKEN")
_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 5

_PAIR = ("What causes the tides?", "Tides are caused by the gravity of the Moon and the Sun.")
_BUILT_IN_MODELS: list[tuple[str, hub.ModelRef, ModelTask]] = [
    ("embedder", hub.EMBEDDER, "embedding"),
    ("reader", hub.READER, "reading"),
    ("judges' scorer", hub.SCORER, "scoring"),
]
_REMEDY = "See docs/gpus.md for the right torch, or set passage.device: cpu."


class Check(NamedTuple):
    name: str
    # A "note" reports something that is missing but not required.
    status: Literal["ok", "note", "problem"]
    detail: str


def examine(config: Config, connect: bool = False) -> Iterator[Check]:
    root = cache_root(config.execution.cache_dir)
    with closing(Cache(root, offline=True)) as cache:
        yield from model_checks(config.passage, cache)
    yield _cache(root)
    yield from _inputs(config)
    if config.execution.backend == "ray" and not find_spec("ray"):
        yield Check("ray", "problem", f"not installed. {how_to_install('ray')}")
    yield from _keys(config)
    yield _index(config, connect)
    for block, chat in config.chat_models.items():
        check = _endpoint(block, chat.base_url, connect)
        yield check._replace(detail=f"{chat.model_name} at {check.detail}")


def model_checks(config: PassageConfig, cache: Cache) -> Iterator[Check]:
    processor = openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    yield Check("cpu", "ok", f"{processor} ({platform.machine()}), {os.cpu_count()} threads")
    yield _gpu()
    try:
        yield from _scorer(config, cache)
    except CacheMiss:
        yield _not_downloaded("scorer", config.model)
    except (TrecRagError, OSError) as error:
        yield Check("scorer", "problem", str(error))
    for name, model, task in _BUILT_IN_MODELS:
        folder = _folder_of(model)
        if model != hub.SCORER:
            yield _download_status(name, model, folder)
        try:
            if folder:
                yield _proof(name, BuiltInModel(model, task, cache.root).engines, cache)
        except (TrecRagError, OSError) as error:
            yield Check(f"{name} proof", "problem", str(error))


def _gpu() -> Check:
    if (device := devices.choose_device("auto")) == "cpu":
        return Check("gpu", "note", "none found; one needs its driver and the extra 'torch'")
    import torch

    names = [f"cuda:{n} {torch.cuda.get_device_name(n)}" for n in range(torch.cuda.device_count())]
    return Check("gpu", "ok", f"{', '.join(names) or device}; torch {torch.__version__}")


def _scorer(config: PassageConfig, cache: Cache) -> Iterator[Check]:
    model = hub.resolve(config.model, config.revision, cache)
    precision = wanted_precision(model, config)
    engines = scoring_engines(model, precision, config, cache)
    device, folder = engines.device, _folder_of(model)
    yield _download_status("scorer", model, folder)
    if not folder:
        engine = "torch" if engines.uses_torch else "OpenVINO"
        yield Check("engine", "ok", f"{engine} on {device}, {precision} if it passes its proof")
        return
    if engines.uses_torch:
        # Given a name, the torch engine would ask the Hub for its list of files.
        engines = scoring_engines(hub.resolve(str(folder), None, cache), precision, config, cache)
    try:
        yield _proof("scorer", engines, cache)
        loaded = engines.load()
        yield Check("engine", "ok", f"{loaded.name} on {device}, {engines.choose().precision}")
        (logit,) = loaded.score([_PAIR]).tolist()
    except RuntimeError as error:
        # torch can list a GPU for which it has no kernels.
        said = " ".join(str(error).split())[:200]
        raise TrecRagError(f"It does not run on {device} ({said}). {_REMEDY}") from error
    if not math.isfinite(logit):
        raise TrecRagError(f"It gives no number on {device}. Try passage.precision: fp32.")
    yield Check("scored pair", "ok", f"{logit:.2f} on {device}, for '{_PAIR[0]}' and its answer")


def _proof(name: str, engines: Engines, cache: Cache) -> Check:
    # The proofs' results are saved in the cache's folder, which only a writable Cache creates.
    Cache(cache.root).close()
    engines.choose()
    proofs = list(engines.proofs.values())
    said = list(map(str, proofs))
    if not proofs[-1].agrees:
        said.append("the plain path runs")
    return Check(f"{name} proof", "ok" if proofs[0].agrees else "note", "; ".join(said))


def _folder_of(model: hub.ModelRef) -> Path | None:
    """Where the model's files are, if they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if model.is_folder:
        return Path(model.name)
    cached = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    if not isinstance(cached, str):
        return None
    folder = Path(cached).parent
    if model.convertible:
        return folder if all((folder / name).exists() for name in hub.CONVERTED_FILES) else None
    return folder if any(p.suffix in (".safetensors", ".bin") for p in folder.iterdir()) else None


def _download_status(name: str, model: hub.ModelRef, folder: Path | None) -> Check:
    if not folder:
        return _not_downloaded(name, model.name)
    state = "is a local folder" if model.is_folder else f"at {model.revision[:12]} is downloaded"
    return Check(name, "ok", f"{model.name} {state}")


def _not_downloaded(name: str, model: str) -> Check:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return Check(name, "problem", f"{model} is not downloaded. Unset HF_HUB_OFFLINE, and run.")
    return Check(name, "note", f"{model} is not downloaded; its first use needs huggingface.co")


def _cache(root: Path) -> Check:
    nearest = next(folder for folder in (root, *root.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Check("cache", "problem", f"{root} cannot be written. Set TREC_RAG_CACHE_ROOT.")
    return Check("cache", "ok", f"{root}, {shutil.disk_usage(nearest).free / 1e9:,.1f} GB free")


def _inputs(config: Config) -> Iterator[Check]:
    sources = distinct(config.retrieval.sources)
    paths = [
        ("topics.path", config.topics.path),
        *(("retrieval.corpus", source) for source in sources),
        ("retrieval.run", config.retrieval.run),
        ("inputs.handoff_manifest", config.inputs.handoff_manifest),
    ]
    for key, path in paths:
        if path and path.exists():
            yield Check(key, "ok", str(path))
        elif path:
            fetched = path.parts[:1] == ("trec-rag-data",)
            remedy = "Run: trec-rag data fetch" if fetched else "Check the path."
            yield Check(key, "problem", f"{path} is missing. {remedy}")
    try:
        refuse_indexes(sources)
    except InputError as error:
        yield Check("retrieval.corpus", "problem", str(error))
    if len(sources) == 1 and lucene_commits(sources[0]) and not find_spec("pyserini"):
        remedy = f"It needs Java 21 and Pyserini. {how_to_install('pyserini')}"
        yield Check("pyserini", "problem", f"{sources[0]} is a Lucene index. {remedy}")


def _keys(config: Config) -> Iterator[Check]:
    users = {chat.key_name: block for block, chat in config.chat_models.items() if chat.key_name}
    for key in dict.fromkeys([*_API_KEYS, *users]):
        if os.environ.get(key, "").strip():
            yield Check(key, "ok", "set")
        elif key in users:
            yield Check(key, "problem", f"{users[key]} needs it. Set it in .env or a shell.")
        else:
            yield Check(key, "note", "not set")


def _index(config: Config, connect: bool) -> Check:
    notes = []
    if config.retrieval.index:
        try:
            notes = read_endpoint(config.retrieval.index).notes
        except InputError as error:
            return Check("INDEX_URL", "problem", str(error))
    if not (url := os.environ.get("INDEX_URL", "").strip()):
        return Check("INDEX_URL", "note", "not set")
    found = _endpoint("INDEX_URL", url, connect)
    found = found._replace(detail=" ".join([found.detail, *notes]))
    unused = config.retrieval.corpus or config.inputs.handoff_manifest
    return found._replace(status="note") if unused and found.status == "problem" else found


def _endpoint(name: str, url: str, connect: bool) -> Check:
    malformed = Check(name, "problem", "not a URL. Write it as https://HOST/PATH.")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        return malformed
    # A '/', '?' or '#' in a password ends the host early, so credentials could be shown as a host.
    if not host or parts.scheme not in _PORTS or url.count("@") > parts.netloc.count("@"):
        return malformed
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if not connect:
        return Check(name, "ok", f"{shown} (not contacted)")
    try:
        socket.create_connection((host, port or _PORTS[parts.scheme]), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        remedy = "Start the server, or correct the URL."
        return Check(name, "problem", f"{shown} takes no connection ({error}). {remedy}")
    return Check(name, "ok", f"{shown} takes connections")

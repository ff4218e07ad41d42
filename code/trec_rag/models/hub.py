"""Naming a model exactly, and getting its files."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trec_rag.core import usage
from trec_rag.core.config.schema import DEFAULT_SCORER
from trec_rag.core.errors import InputError, TrecRagError, Unavailable
from trec_rag.core.records.documents import Record
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import file_sha256, key_of

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_CONVERTIBLE = {
    "BertForSequenceClassification",
    "RobertaForSequenceClassification",
    "XLMRobertaForSequenceClassification",
}
CONVERTED_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


class ModelRef(Record):
    # A name on the Hugging Face Hub with its commit, or a folder with the hash of its files.
    name: str
    revision: str
    # Whether the tuned CPU engine can run it.
    convertible: bool

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith("sha256:")


SCORER = ModelRef(
    name=DEFAULT_SCORER, revision="233902d25c440f23af6f7d6e94d2946bac0bee0a", convertible=True
)

EMBEDDER = ModelRef(
    name="sentence-transformers/all-MiniLM-L6-v2",
    revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    convertible=True,
)

READER = ModelRef(
    name="deepset/tinyroberta-squad2",
    revision="12b287c9df677e28b07f0a023850dba68c997dbf",
    convertible=True,
)


def resolve(name: str, revision: str | None, cache: Cache, block: str = "passage") -> ModelRef:
    """Resolve a model name. A branch or tag stays at the commit that the cache first saw."""
    if (folder := Path(name).expanduser()).is_dir():
        return _from_folder(folder, cache, block)
    if name == SCORER.name and revision in (None, SCORER.revision):
        return SCORER

    def ask_hub() -> bytes:
        with _hub(name, block):
            from huggingface_hub import hf_hub_download, model_info

            info = model_info(name, revision=revision)
            config = Path(hf_hub_download(name, "config.json", revision=info.sha))
        convertible = _convertible(config, {file.rfilename for file in info.siblings or []}, block)
        found = ModelRef(name=name, revision=str(info.sha), convertible=convertible)
        return found.model_dump_json().encode()

    return ModelRef.model_validate_json(cache.fetch("models", key_of(name, revision), ask_hub))


def download(model: ModelRef, for_conversion: bool) -> Path:
    if model.is_folder:
        return Path(model.name)
    with _hub(model.name):
        from huggingface_hub import hf_hub_download, list_repo_files

        names = CONVERTED_FILES
        if not for_conversion:
            # Get all but other formats' weights: without modules.json a causal reranker is misread.
            names = list_repo_files(model.name, revision=model.revision)
            unused = (".onnx", ".onnx_data", ".gguf", ".h5", ".msgpack", ".ot", ".xml")
            duplicates = (".bin",) if any(name.endswith(".safetensors") for name in names) else ()
            names = [name for name in names if not name.endswith(unused + duplicates)]
        paths = {n: hf_hub_download(model.name, n, revision=model.revision) for n in names}
    return Path(paths["config.json"]).parent


def _from_folder(folder: Path, cache: Cache, block: str) -> ModelRef:
    if not (folder / "config.json").is_file():
        raise InputError(f"{block}.model: {folder} has no config.json, so it is not a model.")
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    files = {n: p for n, p in files.items() if p.is_file() and not n.startswith(".")}
    stats = [(str(p.absolute()), p.stat().st_size, p.stat().st_ctime_ns) for p in files.values()]
    store, key = cache.store("models"), key_of(stats)
    if not (digest := store.get([key]).get(key)):
        digest = key_of({name: file_sha256(path) for name, path in files.items()}).encode()
        if not cache.offline:
            store.put({key: digest})
    convertible = _convertible(folder / "config.json", set(files), block)
    return ModelRef(name=str(folder), revision=f"sha256:{digest.decode()}", convertible=convertible)


def _convertible(config_path: Path, files: set[str], block: str) -> bool:
    try:
        config = json.loads(config_path.read_bytes())
    except ValueError:
        raise InputError(f"{block}.model: {config_path} is not valid JSON.") from None
    return (
        files.issuperset(CONVERTED_FILES)
        and not _CONVERTIBLE.isdisjoint(config.get("architectures") or [])
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and len(config.get("id2label", "two")) == 1
    )


@contextmanager
def _hub(name: str, block: str = "passage") -> Iterator[None]:
    from huggingface_hub import errors

    usage.count("model_downloads")
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise TrecRagError(
                f"The model '{name}' could not be downloaded, as the disk is full. Free some "
                "space, or set HF_HOME to a folder on another disk."
            ) from error
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"The model '{name}' is no folder, and the Hugging Face Hub does not offer it at "
                f"that revision. Check {block}.model and {block}.revision, and HF_TOKEN if private."
            ) from error
        raise Unavailable(
            f"The model '{name}' could not be downloaded ({type(error).__name__}). "
            "Its first use needs a connection to huggingface.co."
        ) from error

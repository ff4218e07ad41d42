import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError
from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.workflows.services import open_backend


def backend_of(folder, cache):
    return open_backend(Config.model_validate({"retrieval": {"corpus": folder}}), cache)


def test_without_the_extra_it_says_how_to_install_it(monkeypatch, empty_cache):
    monkeypatch.setitem(sys.modules, "pyserini.search.lucene", None)
    Path("index").mkdir()
    Path("index/segments_1").write_bytes(b"\x3f\xd7\x6c\x17\x08segments")
    with pytest.raises(InputError, match="needs the pyserini extra"):
        backend_of("index", Cache(empty_cache)).prepare(print)


def test_a_file_of_that_name_does_not_make_an_index(empty_cache):
    Path("notes").mkdir()
    Path("notes/segments_1.txt").write_text("Market segments.")
    assert isinstance(backend_of("notes", Cache(empty_cache)), LocalCorpus)


@pytest.mark.skipif(not find_spec("pyserini"), reason="needs the pyserini extra")
def test_a_real_index(project, empty_cache):
    documents = project.documents | {"é#1": "A café by the sea 🌊 serves crêpes."}
    Path("input").mkdir()
    rows = [json.dumps({"id": id, "contents": text}) for id, text in documents.items()]
    Path("input/docs.jsonl").write_text("\n".join(rows))
    options = "--collection JsonCollection --input input --index index --threads 1 --storeRaw"
    subprocess.run([sys.executable, "-m", "pyserini.index.lucene", *options.split()], check=True)
    cache = Cache(empty_cache)
    backend = backend_of("index", cache)
    corpus = CachedCorpus(backend, cache)
    numbers = " ".join(map(str, range(5000)))
    queries = {"sourdough": "bread", "café 🌊": "é#1", f"queen {numbers}": "chess"}
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda query: corpus.search(query, 5), queries))
    for id, (hit,) in zip(queries.values(), results, strict=True):
        assert hit.document_id == id and hit.score > 0
        assert corpus.documents({id: hit.body})[id].text == documents[id]
        assert json.loads(backend.body(id))["text"] == documents[id]
    assert corpus.search("the", 5) == corpus.search("", 5) == []

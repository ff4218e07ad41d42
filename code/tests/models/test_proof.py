import json
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

from trec_rag.core.config.schema import PassageConfig
from trec_rag.core.errors import InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.core.storage.hashing import key_of
from trec_rag.models import hub
from trec_rag.models.embedder import CachedEmbedder
from trec_rag.models.engines import devices
from trec_rag.models.engines import proof as engines
from trec_rag.models.engines.bert import PlainEncoder
from trec_rag.models.engines.cpu import CpuEncoder
from trec_rag.models.reader import CachedReader
from trec_rag.models.scorer import CachedScorer, JudgeScorer, Pin, pin_scorer

QUERY, ANSWER = "How do cool roofs work?", "Cool roofs work by reflecting sunlight."
PAIRS = [(QUERY, ANSWER), (QUERY, "The committee met on Tuesday.")]


@pytest.fixture
def processor(machine, monkeypatch):
    """Moves to a new processor, on which OpenVINO is wrong in the given precisions."""
    start, run = CpuEncoder.__init__, CpuEncoder.run

    def use(*wrong, fault=lambda output: output[::-1].copy()):
        def starting(self, model, precision, *rest):
            start(self, model, precision, *rest)
            self.is_wrong = precision in wrong

        def running(self, inputs):
            return [fault(output) if self.is_wrong else output for output in run(self, inputs)]

        name = uuid.uuid4().hex
        monkeypatch.setattr(engines, "processor", lambda: name)
        monkeypatch.setattr(CpuEncoder, "__init__", starting)
        monkeypatch.setattr(CpuEncoder, "run", running)

    machine("first")
    monkeypatch.setattr(devices, "choose_precision", lambda *_: "int8")
    monkeypatch.setattr(devices, "_may_have_gpu", lambda: False)
    return use


def pinned(**settings):
    return pin_scorer(PassageConfig(**settings), Cache(cache_root()))


def results():
    cache = Cache(cache_root())
    lefts, rights, logits = CachedReader(cache).read(PAIRS[:1])[0]
    best = logits.argmax()
    return (
        CachedEmbedder(cache).embed([ANSWER])[0],
        CachedScorer(pinned(), PassageConfig(), cache).score(PAIRS),
        JudgeScorer(cache).score(PAIRS),
        ANSWER[int(lefts[best]) : int(rights[best])],
    )


@pytest.mark.parametrize("wrong", [["int8"], ["int8", "fp32"]], ids="+".join)
def test_every_model_gives_way_to_a_path_that_is_right(processor, machine, wrong):
    vector, scores, _, _ = results()
    machine("second")
    processor(*wrong)
    found = results()
    assert found[0] @ vector > 0.99
    assert found[1] == pytest.approx(scores, abs=0.3) and found[2] == pytest.approx(scores, abs=0.3)
    assert found[3].endswith("reflecting sunlight")


def failing(_):
    raise RuntimeError("could not create a primitive")


@pytest.mark.parametrize("fault", [lambda output: output * np.nan, failing], ids=["nan", "error"])
def test_a_path_that_gives_no_numbers_gives_way(processor, fault):
    processor("int8", fault=fault)
    assert pinned().precision == "fp32"


def test_a_proof_is_made_once_for_a_processor_and_a_release(processor, monkeypatch):
    proofs, score = [], PlainEncoder.score
    monkeypatch.setattr(PlainEncoder, "score", lambda *args: proofs.append(1) or score(*args))
    processor()
    assert pinned().precision == "int8"
    with monkeypatch.context() as patch:
        patch.delattr(CpuEncoder, "run")
        assert (pinned().precision, len(proofs)) == ("int8", 1)
    processor("int8")
    assert (pinned().precision, len(proofs)) == ("fp32", 2)
    monkeypatch.setattr(engines, "version", lambda _: "2099.1")
    assert (pinned().precision, len(proofs)) == ("fp32", 3)


@pytest.mark.parametrize("asked", ["auto", "int8"])
def test_an_experiment_records_the_precision_that_ran_and_replays_elsewhere(
    cli, project, processor, asked
):
    processor("int8")
    options = ["run", "run.yaml", "--set", f"passage.precision={asked}"]
    said = cli(*options)
    assert ("int8 failed its proof" in said.out + said.err) == (asked == "int8")
    (pin,) = json.loads((project.out / "experiment.json").read_bytes())["scorers"].values()
    assert pin["precision"] == "fp32"
    processor()
    cli(*options, "--offline-cache-only", "--set", "experiment.output_dir=again")
    name = "rag_output_trec_rag_2026.jsonl"
    assert Path("again", name).read_bytes() == (project.out / name).read_bytes()


def test_a_precision_pinned_elsewhere_is_replayed_but_not_computed_in(processor):
    scorer = CachedScorer(
        Pin(model=hub.SCORER, precision="int8"), PassageConfig(), Cache(cache_root())
    )
    sound = scorer.score(PAIRS[:1])
    processor("int8")
    scorer = CachedScorer(
        Pin(model=hub.SCORER, precision="int8"), PassageConfig(), Cache(cache_root())
    )
    assert scorer.score(PAIRS[:1]) == sound
    with pytest.raises(InputError, match=r"failed its proof .* passage\.precision to fp32"):
        scorer.score(PAIRS)


def test_the_caches_of_an_int8_and_an_fp32_machine_merge(cli, processor, machine, sample):
    words = sorted({w for path in sample.glob("corpus/*.md") for w in path.read_text().split()})
    texts = [*words[::10], "a", "the", "1", "é"]
    CachedEmbedder(Cache(cache_root())).embed(texts)
    cli("cache", "export", "shelf")
    processor("int8")
    CachedEmbedder(Cache(machine("second"))).embed(texts)
    assert f"{len(set(texts))} slightly different" in cli("cache", "import", "shelf").out


def test_what_an_unproven_path_cached_is_not_used(processor, machine):
    vector, scores, _, _ = results()
    cache = Cache(machine("poisoned"))
    embedder = key_of({"embedder": f"{hub.EMBEDDER.name}@{hub.EMBEDDER.revision} int8 v3"})
    cache.store("embeddings").put({key_of(embedder, ANSWER): (-vector).astype("<f2").tobytes()})
    scorer = {
        "passage.model": hub.SCORER.name,
        "passage.revision": hub.SCORER.revision,
        "passage.precision": "int8",
        "passage.overflow": "windows",
        "engine": "v3",
    }
    cache.store("scores").put({key_of(key_of(key_of(scorer), QUERY), ANSWER): bytes(4)})
    found = results()
    assert found[0] @ vector > 0.99 and found[1][0] == found[2][0] == scores[0]


def test_a_search_that_scores_nothing_proves_nothing(cli, project, empty_cache):
    cli("query", "tides", "--corpus", "corpus.jsonl", "--set", "passage.ranking=bm25")
    assert not (empty_cache / "converted").exists()


def test_doctor_shows_each_proof(cli, processor):
    for model in (hub.SCORER, hub.EMBEDDER, hub.READER):
        hub.download(model, for_conversion=True)
    processor("int8")
    found = {each["name"]: each for each in cli("doctor", "--json").json()["findings"]}
    assert found["engine"]["detail"] == "OpenVINO on cpu, fp32"
    for name in ("scorer", "embedder", "reader"):
        proof = found[f"{name} proof"]
        assert proof["status"] == "note"
        assert "int8 differs" in proof["detail"] and "fp32 agrees" in proof["detail"]


@pytest.mark.parametrize("sound", [True, False])
def test_unproven_vectors_of_a_built_index_are_used_only_if_sound(cli, sound):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/version-1.tar.xz")
    (rows,) = Path("index").glob("vectors-*/vectors.f32")
    if not sound:
        stored = np.fromfile(rows, "<f4").reshape(-1, 384)
        stored[-1] = stored[-1, ::-1].copy()
        stored.tofile(rows)
    before = rows.read_bytes()
    query = ["query", "the ocean rises", "--corpus", "index", "--set", "retrieval.mode=dense"]
    said = cli(*query, code=0 if sound else 2)
    assert sound or "--output index --dense" in said.err
    cli("index", "corpus.jsonl", "--output", "index", "--dense")
    (rows,) = Path("index").glob("vectors-*/vectors.f32")
    assert sound or rows.read_bytes() != before
    assert cli(*query, "--json").json()["passages"][0]["document_id"] == "tides"

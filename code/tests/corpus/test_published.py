import json
import zipfile
from pathlib import Path

import pytest

from trec_rag.core.config.schema import Config
from trec_rag.core.errors import InputError, TrecRagError
from trec_rag.core.formats.runs import RunRow, read_run
from trec_rag.core.records.retrieval import Topic
from trec_rag.core.storage.cache import Cache
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.workflows.services import open_backend

TEXTS = {"a": "Tides rise.", "b": "Turbines harm fish.", "c": "Fish pie.", "d": "Bread."}
RUN = "sea Q0 b 2 4.5 x\nsea Q0 a 1 9 x\nfood Q0 d 1 -1 x\nfood Q0 c 2 -3 x\n"
SEA, FOOD = (Topic(id=id, narrative="The same words") for id in ("sea", "food"))
FLAT = [{"docid": id, "title": "", "text": text} for id, text in TEXTS.items()]


def bundled(doc):
    return [
        {"query": {"qid": qid}, "candidates": [{"docid": id, "doc": doc(TEXTS[id])} for id in ids]}
        for qid, ids in (("sea", "abc"), ("food", "cd"))
    ]


@pytest.fixture
def published(empty_cache):
    def make(rows=FLAT, run=RUN, name="text.jsonl.zip"):
        Path("run.trec").write_text(run)
        lines = rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows))
        Path("text.jsonl").write_text(lines)
        with zipfile.ZipFile("text.jsonl.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("top1000.jsonl"), lines)
            archive.writestr(zipfile.ZipInfo("__MACOSX/._top1000.jsonl"), b"\0\5")
        config = Config.model_validate({"retrieval": {"run": "run.trec", "corpus": name}})
        cache = Cache(empty_cache)
        return CachedCorpus(open_backend(config, cache), cache)

    return make


@pytest.mark.parametrize("name", ["text.jsonl.zip", "text.jsonl"])
@pytest.mark.parametrize("rows", [FLAT, bundled(str), bundled(lambda text: {"segment": text})])
def test_the_narrative_gets_the_runs_ranking(published, rows, name):
    corpus = published(rows, name=name)
    hits = corpus.search(SEA.narrative, 5, SEA)
    assert [hit[:2] for hit in hits] == [("a", 9), ("b", 4.5)]
    assert corpus.documents({"b": hits[1].body})["b"].text == TEXTS["b"]
    assert corpus.search(SEA.narrative, 1, SEA) == hits[:1]


def test_the_empty_query_and_spelling_give_nothing(published):
    assert published().search("", 5) == published().search("", 5, SEA) == []
    assert published().suggestions("tdies") == {}


def test_negative_scores_give_way_to_ranks(published):
    assert [hit[:2] for hit in published().search(FOOD.narrative, 5, FOOD)] == [("d", 2), ("c", 1)]


def test_other_queries_search_the_topics_own_documents(published):
    for topic, id in ((SEA, "b"), (FOOD, "c")):
        (hit,) = published().search("fish", 5, topic)
        assert hit.document_id == id and hit.score > 0


def test_lost_bodies_are_unpacked_again(published, empty_cache):
    hits = published().search("fish", 5, SEA)
    for path in empty_cache.glob("bodies.*"):
        path.unlink()
    assert published().documents({"b": hits[0].body})["b"].text == TEXTS["b"]


def test_a_topic_that_the_run_lacks_fails_alone(published):
    with pytest.raises(TrecRagError, match="only for food, sea") as raised:
        published().search("fish", 5, Topic(id="air", narrative="x"))
    assert not isinstance(raised.value, InputError)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rows": FLAT[1:]}, "has no text for a,"),
        ({"rows": '{"docid": "a"}\n{'}, "top1000.jsonl, line 2: not valid JSON"),
        ({"rows": [{"candidates": [1]}]}, "line 1: expected a 'docid'"),
        ({"name": "absent.zip"}, "not a file"),
        ({"name": None}, "needs its documents archive"),
        ({"run": ""}, "is empty"),
        ({"run": "sea Q0 a 1 9 x\nsea Q0 b 2 nan x"}, "run.trec, line 2"),
        ({"run": "sea 0 a 1"}, "run.trec, line 1"),
    ],
)
def test_bad_files_are_named(published, given, message):
    with pytest.raises(InputError, match=message):
        published(**given).search("fish", 5, SEA)


def test_a_run_file_is_read_as_people_save_it():
    Path("run").write_text("# mine\r\n\r\n1\t0  d#1 1.0 1e1 my run\r\n1 Q0 e 0 -2", "utf-8-sig")
    assert list(read_run(Path("run"))) == [
        RunRow(3, "1", "d#1", 1, 10.0, "my run"),
        RunRow(4, "1", "e", 0, -2.0, ""),
    ]


def test_one_experiment_starts_from_the_files_of_another(project, cli):
    cli("run", "run.yaml")
    keys = [
        f"retrieval.run={project.out}/r_output_trec_rag_2026.tsv",
        f"retrieval.corpus={project.out}/retrieval_with_text.jsonl.zip",
        "experiment.id=second",
    ]
    cli("run", "run.yaml", *(f"--set={key}" for key in keys))
    assert "gravity" in Path("outputs/second/rag_output_trec_rag_2026.jsonl").read_text()

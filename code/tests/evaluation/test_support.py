import json
from pathlib import Path

import pytest

from trec_rag.core.records.documents import Document
from trec_rag.evaluation.judging.texts import merged
from trec_rag.evaluation.support import evaluate_support, support_scores

ANSWERS = "outputs/tiny/rag_output_trec_rag_2026.jsonl"
HANDOFF = "outputs/tiny/generation_handoff_manifest.json"
SOUR = "Lactic acid bacteria give sourdough bread its sour taste."


def support(cli, *arguments, code=0):
    return cli("eval", "support", *arguments, "--json", code=code).json()


def chat_judge(server, name="m"):
    return ["--judge-model", name, "--base-url", server.url]


def write_theirs(*sentences, about=None):
    references = list(dict.fromkeys(id for _, ids in sentences for id in ids))
    answer = [{"text": t, "citations": list(map(references.index, ids))} for t, ids in sentences]
    row = (about or {"topic_id": "1"}) | {"references": references, "answer": answer}
    Path("theirs.jsonl").write_text(json.dumps(row))
    return ["theirs.jsonl", "--corpus", "corpus.jsonl"]


def test_an_uncited_sentence_costs_recall_and_an_unjudged_one_is_left_out():
    scores = support_scores([["FS", "NS"], ["PS"], [], [None, "FS"], [None]])
    assert list(scores.values()) == pytest.approx([1.5 / 2, 1.5 / 3, 2 / 3, 2 / 4, 1 / 2, 1 / 3])


def test_passages_are_read_in_order_and_overlaps_once():
    document = Document(id="d", title="Title", text="0123456789abcdef")
    spans = [document.span(*each) for each in [(12, 15), (3, 8), (0, 5), (4, 6)]]
    assert merged(spans) == "Title\n\n01234567\n\ncde"


def test_quoted_answers_are_fully_supported_and_judged_once(cli, project, empty_cache):
    cli("run", "run.yaml")
    first = support(cli, ANSWERS)
    assert first["metrics"]["hard_precision"] == 1
    assert first["receipt"]["judge_repaired_answers"] is False
    assert set(first["inputs"]) == {"answers", "handoff"}
    again = support(cli, ANSWERS, "--offline-cache-only")
    assert again["receipt"]["reused"] == len(first["details"]["citations"])
    assert list(evaluate_support(ANSWERS, topics=["loaf"]).topics) == ["loaf"]


def test_answers_are_bound_to_their_handoff(cli, project, write_corpus):
    cli("run", "run.yaml")
    cli("rag", "run.yaml", "--topic", "loaf")
    [subset] = project.out.glob("subsets/*/rag_output*")
    assert support(cli, subset, "--handoff", HANDOFF)["complete"]

    write_corpus(project.documents | {"bread": SOUR})
    cli("run", "run.yaml", "--set", "experiment.id=other")
    other = HANDOFF.replace("tiny", "other")
    assert "another handoff" in cli("eval", "support", ANSWERS, "--handoff", other, code=2).err

    Path(ANSWERS).write_text(Path(ANSWERS).read_text().replace("sour", "sweet"))
    assert "changed after it was sealed" in cli("eval", "support", ANSWERS, code=2).err
    edited = support(cli, ANSWERS, "--corpus", "corpus.jsonl")
    assert edited["receipt"]["judge_repaired_answers"] is None


@pytest.mark.parametrize("verify", [True, False])
def test_a_judge_that_repaired_the_answers_is_named(cli, project, server, chatting, verify):
    cli("run", "run.yaml", *chatting("generation", generation__verify=verify))
    server.script["Labels"] = [{"item_1": "FS"}]
    judges = [[], *([*chat_judge(server, name), "--run-judge"] for name in ("m", "other"))]
    receipts = [support(cli, ANSWERS, *judge)["receipt"] for judge in judges]
    assert [each["judge_repaired_answers"] for each in receipts] == [verify, verify, False]


@pytest.mark.parametrize("about", [{"topic_id": "1"}, {"metadata": {"narrative_id": 1}}])
def test_another_teams_citation_without_text_makes_it_incomplete(cli, project, about):
    theirs = write_theirs((SOUR, ["bread", "chess"]), ("Yes.", ["gone"]), ("So.", []), about=about)
    assert "--corpus" in cli("eval", "support", theirs[0], code=2).err
    result = support(cli, *theirs, code=1)
    assert [each["label"] for each in result["details"]["citations"]] == ["FS", "NS", None]
    assert list(result["topics"]["1"].values()) == [1, 0.5, 0.5, 0.25, 1, 0.5]
    assert (result["complete"], result["receipt"]["missing"]) == (False, 1)


def test_a_chat_judge_reads_the_best_windows_only_when_told_to(cli, server, write_corpus):
    write_corpus({"long": "The queen moves in a straight line. " * 400 + SOUR})
    theirs = [*write_theirs((SOUR, ["long"])), *chat_judge(server)]
    unjudged = support(cli, *theirs, code=1)
    assert unjudged["metrics"]["hard_recall"] is None
    assert unjudged["unavailable"]["hard_recall"] == "no citation was judged"
    assert not server.requests

    server.script["Labels"] = [{"item_1": "PS"}]
    result = support(cli, *theirs, "--run-judge")
    assert result["metrics"]["weighted_recall_first_citation"] == 0.5
    [asked] = server.asked("Labels")
    assert asked["item_1"] == SOUR and SOUR in asked["passages"]
    assert len(asked["passages"]) < 3100

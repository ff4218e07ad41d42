import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from trec_rag.evaluation.support import METRICS

CHECKOUT = Path(os.environ.get("RAGDOLL_CHECKOUT") or Path(__file__).parents[3] / "ragdoll")
SOURCE = CHECKOUT.resolve() / "src"
SIDECAR, ASSIGNMENTS = "out/ragdoll_answers.jsonl", "out/support_assignments.jsonl"
SOUR = "Lactic acid bacteria give sourdough bread its sour taste."
EXPORT = ["eval", "ragdoll", "export", "a.jsonl", "--corpus", "corpus.jsonl", "-o", "out"]
IMPORT = ["eval", "ragdoll", "import", "a.jsonl", "judged.jsonl"]


def read(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def answer(*citations, topic="1"):
    sentences = [{"text": SOUR, "citations": ids} for ids in citations]
    return {"topic_id": topic, "run_id": "r", "answer": sentences}


def judged(sentence, label, run="r", document="bread"):
    where = {"topic_id": "1", "sentence_index": sentence, "citation_index": 0}
    return {
        "statement": SOUR,
        "support_label": label,
        "status": "completed" if label else "failed",
        "metadata": where | {"run_id": run, "docid": document},
    }


def test_an_export_holds_the_handoffs_text_and_reads_back(cli, project):
    cli("run", "run.yaml")
    answers = project.out / "rag_output_trec_rag_2026.jsonl"
    exported = cli("eval", "ragdoll", "export", answers, "-o", "out", "--json").json()
    rows = {row["qid"]: row for row in read(SIDECAR)}
    assert rows["loaf"]["segments"]["bread"] == project.documents["bread"]
    imported = cli("eval", "ragdoll", "import", answers, ASSIGNMENTS, "--json").json()
    assert imported["topics"] == exported["topics"]
    assert imported["receipt"]["judge"] == "local verifier"


@pytest.mark.parametrize(
    ("cited", "problem"),
    [([], "nothing to export"), (["gone"], "nothing to export"), (["bread", "gone"], "no text")],
)
def test_an_export_without_text_is_refused(cli, project, cited, problem):
    write("a.jsonl", [answer(cited)])
    assert problem in cli(*EXPORT, code=2).err
    assert not Path("out").exists()


def test_an_import_takes_the_last_judgment_of_this_run(cli):
    write("a.jsonl", [answer(["bread"], ["bread"], ["bread"], [])])
    write("judged.jsonl", [judged(0, None), judged(0, "PS"), judged(1, None), judged(2, "FS", "x")])
    result = cli(*IMPORT, "--json", code=1).json()
    assert list(result["metrics"].values()) == [0.5, 0.25, 0.5, 0.25, 0, 0]
    assert [result["receipt"][state] for state in ("reused", "failed", "missing")] == [1, 1, 1]
    assert "left out (2 of 4 judgments): line 1, line 4." in result["notes"][0]


@pytest.mark.parametrize("name", [SIDECAR, ASSIGNMENTS])
def test_an_export_replaces_only_an_earlier_export(cli, project, name):
    write("a.jsonl", [answer(["bread"])])
    cli(*EXPORT)
    cli(*EXPORT)
    assert "one of the inputs" in cli(*EXPORT[:3], SIDECAR, *EXPORT[4:], code=2).err
    theirs = [{"qid": "1", "topic_id": "1", "run_id": "r", "sentences": []}]
    write(name, theirs)
    assert "did not write it" in cli(*EXPORT, code=2).err
    assert read(name) == theirs


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (judged(0, "FS", run="other"), "judges no citation"),
        (judged(0, "FS", document="chess"), "other answers"),
        (judged(5, "FS"), "other answers"),
        ({"label": "FS"}, "line 1: not a row"),
    ],
)
def test_judgments_of_other_answers_are_refused(cli, row, problem):
    write("a.jsonl", [answer(["bread"])])
    write("judged.jsonl", [row])
    assert problem in cli(*IMPORT, code=2).err


RAGDOLL_SCRIPT = """
import json, sys
from pathlib import Path
from ragdoll.jsonl import read_jsonl
from ragdoll.support.metrics import support_metric_rows
from ragdoll.support.stages import iter_support_tasks
sidecar, assignments = (list(read_jsonl(Path(path))) for path in sys.argv[1:])
print(json.dumps([iter_support_tasks(sidecar), support_metric_rows(assignments)]))
"""


@pytest.mark.skipif(
    not (SOURCE / "ragdoll").is_dir(),
    reason="needs `trec-rag data fetch ragdoll`, or RAGDOLL_CHECKOUT",
)
def test_ragdoll_reads_our_export_and_gives_our_numbers(cli, project, server):
    random, ids = Random(0), list(project.documents)
    answers = [
        answer(*(random.sample(ids, random.randrange(4)) for _ in range(n % 5)), topic=str(n))
        for n in range(40)
    ]
    for number, sentence in enumerate(s for each in answers for s in each["answer"]):
        sentence["text"] = f"Sentence {number}."
    write("a.jsonl", answers)
    server.script["Labels"] = [
        lambda data: {"item_1": Random(str(data)).choice(["FS", "PS", "NS"])}
    ]
    # The limit leaves some citations unjudged.
    judge = ["--judge-model", "m", "--base-url", server.url, "--run-judge", "--judge-limit", 80]
    ours = cli(*EXPORT, *judge, "--json", code=1).json()

    tasks, scores = json.loads(
        subprocess.check_output(
            [sys.executable, "-B", "-c", RAGDOLL_SCRIPT, SIDECAR, ASSIGNMENTS],
            env=os.environ | {"PYTHONPATH": str(SOURCE)},
        )
    )
    cited = [task["metadata"]["source"]["docid"] for task in tasks]
    assert cited == [each["document_id"] for each in ours["details"]["citations"]]
    theirs = {row["topic_id"]: {name: row[name] for name in METRICS} for row in scores}
    # RAGDoll gives zeros to a topic none of whose citations was judged, and we give it no score.
    citations = ours["details"]["citations"]
    unjudged = {c["topic_id"] for c in citations} - {c["topic_id"] for c in citations if c["label"]}
    assert 0 < len(unjudged) < 10
    for id in unjudged:
        assert theirs[id] == dict.fromkeys(METRICS, 0)
        theirs[id] = dict.fromkeys(METRICS)
    assert theirs == {id: pytest.approx(values, abs=1e-6) for id, values in ours["topics"].items()}

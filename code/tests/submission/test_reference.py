from pathlib import Path
from types import SimpleNamespace

import pytest

from trec_rag.core.records.retrieval import Passage
from trec_rag.submission import stage


def passages(**logits):
    return [
        Passage(f"{id}:{n}", id, 10 * n, 10 * n + 10, logit, logit)
        for id, own in logits.items()
        for n, logit in enumerate(own if isinstance(own, list) else [own])
    ]


def search(*lanes):
    return SimpleNamespace(
        lanes=[SimpleNamespace(lane=SimpleNamespace(id=n), scored=s) for n, s in enumerate(lanes)]
    )


def test_a_documents_score_weighs_its_four_best_distinct_passages():
    overlapping = Passage("a:x", "a", 5, 15, 3.9, 3.9)
    scores = stage.document_scores([*passages(a=[4, 1, 3, 2, 0], b=[2, 1]), overlapping])
    assert scores == pytest.approx(
        {"a": 0.55 * 4 + 0.25 * 3 + 0.13 * 2 + 0.07, "b": (1.1 + 0.25) / 0.8}
    )


@pytest.mark.parametrize(
    ("lanes", "admitted"),
    [
        # The median is 2 and the MAD 1, so the bar is 5.7065.
        ([passages(a=1, b=1, c=2, d=2, e=2, f=5.70, g=5.71)], {"g"}),
        ([passages(a=1, b=1, c=1, d=1.01)], {"d"}),
        ([passages(a=1, b=2, c=3), passages(a=3, b=2, c=1)], {"c"}),
        ([passages(a=0, b=0, c=9), passages(a=9, b=0, c=0)], {"a", "c"}),
    ],
)
def test_admission(lanes, admitted):
    assert set(stage.admit(search(*lanes))) == admitted


def test_the_three_orderings():
    background = passages(**dict.fromkeys("stuvwxyz", 0))
    crossed = [
        passages(a=3, b=2, c=2),
        passages(a=0, b=[9, 9, 9, 9], c=5),
        passages(a=0, b=-1, c=5),
    ]
    keys = stage.sort_keys(search(*(lane + background for lane in crossed)), crossed)
    assert keys["narrative"] == {"a": (1,), "b": (0.25,), "c": (0.25,)}
    assert keys["combo"] == {"a": (0.675,), "b": (0.475,), "c": (0.55,)}
    assert keys["breadth"] == {"a": (0, 0, 0.675), "b": (1, 3, 0.475), "c": (2, 2, 0.55)}


def test_the_reference_config_writes_three_runs_of_one_set(cli, project):
    config = Path(__file__).parents[3] / "configs/reference-local.yaml"
    cli(
        "retrieve",
        config,
        "--set",
        "topics.path=topics.tsv",
        "--set",
        "retrieval.corpus=corpus.jsonl",
    )
    runs = [
        [line.split() for line in path.read_text().splitlines()]
        for path in Path("outputs").rglob("r_output*")
    ]
    assert {run[0][5] for run in runs} == {
        "reference-local",
        "reference-local-c",
        "reference-local-b",
    }
    assert len({frozenset((row[0], row[2]) for row in run) for run in runs}) == 1

"""The systems that are compared, and the topics and corpora that they are run on."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence

from measuring import ROOT, Setting

import trec_rag
from trec_rag.core.config.loading import load_config
from trec_rag.core.formats.tables import json_rows
from trec_rag.evaluation import evaluate_run
from trec_rag.evaluation.formats.qrels import read_qrels
from trec_rag.evaluation.statistics import paired

Scores = dict[str, dict[str, float]]

# How many topics, and how many before them that were looked at while the defaults were chosen.
SAMPLES = {"scifact": (100, 100), "cisi": (76, 0), "msrs-story": (50, 0), "aila2019": (25, 25)}
METRICS = ("ndcg@10", "set_P", "set_recall", "effort")
# Evidence has no part in a run file.
_NO_EVIDENCE = {"nuggets.evidence_budget_per_subnarrative": 1}


def preset(name: str) -> dict:
    config = load_config(ROOT / f"configs/{name}.yaml").model_dump(exclude_unset=True)
    blocks = ("planning", "passage", "submission")
    own = {f"{b}.{key}": value for b in blocks for key, value in config.get(b, {}).items()}
    return own | _NO_EVIDENCE


def sample(setting: Setting, collection: str) -> list:
    (count, seen), topics = SAMPLES[collection], setting.topics(collection)
    looked_at = random.Random(0).sample(topics, seen)
    return random.Random(0).sample([each for each in topics if each not in looked_at], count)


def run(
    setting: Setting, collection: str, topics: Sequence, overrides: Mapping
) -> trec_rag.Outcome:
    name = f"run-{len(list(setting.scratch.glob('run-*.tsv')))}"
    outcome = trec_rag.run(setting.config(collection, name, topics), overrides=overrides)
    if outcome.unfinished:
        raise RuntimeError(outcome.unfinished)
    return outcome


def scores(setting: Setting, collection: str, topics: Sequence, overrides: Mapping) -> Scores:
    """By metric, then topic."""
    nuggets = setting.data / collection / "nugget_qrels.txt"
    metrics = METRICS + ("gain", "gain@10") * nuggets.exists()
    found = evaluate_run(
        run(setting, collection, topics, {**_NO_EVIDENCE, **overrides}).output_dir,
        setting.data / collection / "qrels.txt",
        nugget_qrels=nuggets if nuggets.exists() else None,
        metrics=metrics,
        topics=[topic.id for topic in topics],
    ).topics
    return {metric: {id: each[metric] for id, each in found.items()} for metric in metrics}


def crowded(setting: Setting, least_grade: int) -> Iterator[tuple[list, dict]]:
    """Each haystack topic with a corpus of its own: the documents judged at least this for it."""
    grades = read_qrels(setting.data / "haystack/qrels.txt").grades
    rows = [row for _, row in json_rows(setting.corpus("haystack"))]
    for topic in setting.topics("haystack"):
        own = (row for row in rows if grades[topic.id].get(row["_id"], -1) >= least_grade)
        path = setting.lasting / "corpora" / f"{topic.id}-{least_grade}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in own))
        yield [topic], {"retrieval.corpus": path}


def mean(by_topic: Mapping[str, float]) -> float:
    return sum(by_topic.values()) / len(by_topic)


def versus(ours: Mapping[str, float], theirs: Mapping[str, float]) -> str:
    test = paired(theirs, ours)
    return f"{test.delta:+.3f} (p {'< 0.001' if test.p < 0.001 else f'{test.p:.3f}'})"

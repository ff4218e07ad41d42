"""How many of the organizers' vital sub-narratives no lane matches, on rag25-facets.

Plain cosine mostly rewards naming the subject, which every sub-narrative of a narrative shares. So
two directions are taken out of both embeddings first: the narrative's, and that of its other
sub-narratives. What is left must agree. The whole-narrative lane, which both contenders have, is
thereby worth nothing, and a lane that asks for many things at once is worth little.
"""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from measuring import Row, Section, Setting
from systems import mean, versus

from trec_rag.core.formats.topics import read_topics
from trec_rag.core.protocols import Floats
from trec_rag.core.records.retrieval import NARRATIVE_LANE, Lane, Plan
from trec_rag.core.storage.cache import Cache
from trec_rag.core.storage.hashing import key_of
from trec_rag.core.text.lexical import terms
from trec_rag.core.text.splitting import sentence_ranges

# Not the planner's own embedder.
JUDGE = "sentence-transformers/all-mpnet-base-v2"
JUDGE_REVISION = "e8c3b32edf5434bc2275fc9bab85f82640a19130"
# Set before any tuning, by a model's reading of 50 pairs from the even-numbered narratives.
THRESHOLD = 0.35
TEST_NARRATIVES = "trec-rag-data/trec-rag-2026/test-data/trec_rag_2026_queries.tsv"
# Not the planner's own ways to find names and lists.
_NAME = re.compile(r"(?<=[a-z,;] )[A-Z][\w.&-]*\w(?: [A-Z][\w.&-]*\w)*")
_ITEM = r"(?!and |or |but |including |especially )[^\s,.?!:;]+(?: [^\s,.?!:;]+){0,4}"
_LIST = re.compile(rf"([\w-]+), ((?:{_ITEM}, )+)(?:and|or) ((?:the |an? )?[\w-]+)")


def misses(setting: Setting) -> Section:
    data, cache = setting.data, setting.lasting
    rows = json.loads((data / "rag25-facets" / "sub_narratives.json").read_bytes())
    narratives = {row["id"]: " ".join(row["narrative"].split()) for row in rows}
    facets = {row["id"]: row["sub_narratives"] for row in rows}
    ours = {id: [lane.text for lane in own] for id, own in _planned(narratives, cache).items()}
    baseline = {
        id: [text[start:end] for start, end in sentence_ranges(text)]
        for id, text in narratives.items()
    }
    texts = [*narratives.values(), *(facet["text"] for each in facets.values() for facet in each)]
    texts += [lane for lanes in (*ours.values(), *baseline.values()) for lane in lanes]
    vectors = _embedded(texts, cache)

    def missed(lanes: dict[str, list[str]]) -> dict[str, float]:
        return {
            id: float(np.mean(_best_matches(text, facets[id], lanes[id], vectors) < THRESHOLD))
            for id, text in narratives.items()
        }

    found, halves = (missed(ours), missed(baseline)), []
    for first, name in enumerate(("tuned on", "held out")):
        mine, theirs = (dict(list(each.items())[first::2]) for each in found)
        halves.append(
            Row(
                f"Vital sub-narratives that no lane matches, the half {name}",
                f"{mean(mine):.1%}",
                f"splitting at sentence ends: {mean(theirs):.1%}",
                versus(mine, theirs),
                "a third fewer",
                mean(mine) <= mean(theirs) * 2 / 3,
            )
        )
    counts = [len(lanes) for lanes in ours.values()]
    method = (
        f"**Planner.** The {len(counts)} narratives of rag25-facets, with {np.mean(counts):.1f} "
        f"subnarrative lanes on average and at most {max(counts)}. A lane matches if its cosine by "
        f"all-mpnet-base-v2 is {THRESHOLD} or more, once the narrative and its other "
        "sub-narratives are projected out. That rewards focus: a long sentence that names a facet "
        "among others often counts as a miss."
    )
    coverage = _coverage(setting)
    return Section(halves + coverage.rows, f"{method} {coverage.method}")


def _coverage(setting: Setting) -> Section:
    """Whether the test narratives' lanes are in their own words, and leave nothing out."""
    topics = read_topics(setting.data / TEST_NARRATIVES)
    narratives = {topic.id: " ".join(topic.narrative.split()) for topic in topics}
    planned = _planned(narratives, setting.lasting)
    verbatim = [lane.facet in narratives[id] for id, own in planned.items() for lane in own]
    names, items = [], []
    for id, text in narratives.items():
        # A narrative with no subnarrative is searched whole, and has a row of its own.
        if lanes := [set(terms(lane.text)) for lane in planned[id]]:
            names += [_is_covered(name, lanes) for name in set(_NAME.findall(text)) if terms(name)]
            items += [_is_covered(item, lanes) for item in _listed(text) if terms(item)]
    shares = {
        "facets that are verbatim": verbatim,
        "names in some subnarrative": names,
        "listed items in some subnarrative": items,
    }
    rows = [
        Row(
            f"Test narratives: {work}",
            f"{np.mean(found):.1%}",
            "",
            f"{sum(found)} of {len(found)}",
            "all",
            all(found),
        )
        for work, found in shares.items()
    ]
    whole = sum(not own for own in planned.values())
    rows.append(Row("Test narratives with no subnarrative", str(whole), "", "", "", None))
    method = (
        f"In the track's {len(topics)} test narratives, a name is a run of capitalized words "
        "inside a sentence, and a list has the form “A, B, and C”, with items of up to five words. "
        "Each counts if one lane has all of its terms. Those in instructions on form count too, "
        "although the planner leaves them out. The planner was designed on these narratives."
    )
    return Section(rows, method)


def _listed(text: str) -> list[str]:
    """Of a list's first and last items, whose ends are unknown, only the nearest word."""
    found = _LIST.findall(text)
    return [item for first, middle, last in found for item in (first, *middle.split(", "), last)]


def _is_covered(phrase: str, lanes: list[set[str]]) -> bool:
    return any(lane.issuperset(terms(phrase)) for lane in lanes)


def _best_matches(
    narrative: str, facets: list[dict[str, str]], lanes: list[str], vectors: dict[str, Floats]
) -> Floats:
    """For each vital facet, its highest cosine with a lane, apart from the subject."""
    best = []
    for facet in facets:
        if facet["importance"] == "vital":
            others = [vectors[other["text"]] for other in facets if other is not facet]
            subject, _ = np.linalg.qr(np.array([vectors[narrative], np.sum(others, axis=0)]).T)
            rest = np.array([vectors[text] for text in (facet["text"], narrative, *lanes)])
            rest -= rest @ subject @ subject.T
            # Of the narrative itself only rounding errors are left, which must stay small.
            rest /= np.linalg.norm(rest, axis=1, keepdims=True).clip(1e-3)
            best.append((rest[1:] @ rest[0]).max())
    return np.array(best)


def _planned(narratives: dict[str, str], cache: Path) -> dict[str, list[Lane]]:
    with TemporaryDirectory() as folder:
        topics, config = Path(folder, "topics.tsv"), Path(folder, "config.yaml")
        topics.write_text("".join(f"{id}\t{text}\n" for id, text in narratives.items()), "utf-8")
        settings = {
            "topics": {"path": str(topics)},
            "experiment": {"output_dir": str(Path(folder, "out"))},
            "execution": {"cache_dir": str(cache.absolute())},
        }
        config.write_text(json.dumps(settings))
        command = [sys.executable, "-m", "trec_rag", "plan", str(config), "--show"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise RuntimeError(f"trec-rag plan failed:\n{done.stderr}")
    return {
        plan.topic.id: [lane for lane in plan.lanes if lane.id != NARRATIVE_LANE]
        for plan in map(Plan.model_validate_json, done.stdout.splitlines())
    }


@functools.cache
def _judge() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(JUDGE, revision=JUDGE_REVISION, device="cpu")


def _embedded(texts: list[str], cache: Path) -> dict[str, Floats]:
    def compute(missing: list[str]) -> list[bytes]:
        rows = _judge().encode(missing, normalize_embeddings=True)
        return [row.tobytes() for row in np.asarray(rows, "<f4")]

    wanted = {key_of(JUDGE, JUDGE_REVISION, text): text for text in texts}
    store = Cache(cache)
    found = store.fetch_many("facet_embeddings", wanted, compute)
    store.close()
    return {text: np.frombuffer(found[key], "<f4") for key, text in wanted.items()}

"""Whole topics and questions: cold, replayed and warm."""

import json
import random
import time
from statistics import median

from measuring import ROOT, Row, Section, Setting, python
from scoring import installed_scorer

import trec_rag
from trec_rag.core.cache import Cache
from trec_rag.core.chunks import chunk
from trec_rag.core.records import SearchResult
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.local import LocalCorpus
from trec_rag.evaluation import evaluate_run
from trec_rag.models import hub

TIMED_TOPICS, SAMPLED_PAIRS = 2, 192
RECIPE = trec_rag.load_config(ROOT / "configs/reference-local.yaml")
# Topics, and what the recipe is cut down by so that its quality can be measured in minutes.
QUALITY = {
    "haystack": (6, {}),
    "aila2019": (12, {"planning": {"strategy": "none"}, "retrieval": {"documents_per_query": 100}}),
}


def _run(setting: Setting, config: dict, *options: str):
    (path := setting.scratch / "config.yaml").write_text(json.dumps(config))
    return python("-m", "trec_rag", "run", path, *options)


def _recipe_pairs(setting: Setting, collection: str, search: SearchResult) -> list[tuple[str, str]]:
    """Every chunk of every document of every lane."""
    cache = Cache(setting.lasting)
    documents = CachedCorpus(LocalCorpus(setting.corpus(collection), cache), cache).documents(
        search.bodies
    )
    size, overlap = RECIPE.passage.chunk_max_characters, RECIPE.passage.chunk_overlap_characters
    texts = {
        id: [d.text[c.start : c.end] for c in chunk(d, size, overlap)]
        for id, d in documents.items()
    }
    return [
        (each.lane.text, text)
        for each in search.lanes
        for id, _ in each.ranking
        for text in texts[id]
    ]


def cold(setting: Setting) -> Section:
    peer, rows, counts, replays = installed_scorer(), [], [], []
    # Converting the models belongs with downloading them: it is done once.
    trec_rag.ask(
        "What is a tide?",
        setting.corpus("haystack"),
        overrides={"execution.cache_dir": setting.lasting},
    )
    for collection in QUALITY:
        ours, theirs, total = 0.0, 0.0, 0
        for topic in random.Random(0).sample(setting.topics(collection), TIMED_TOPICS):
            cache = setting.scratch / f"cold-{topic.id}"
            cache.mkdir()
            (cache / "converted").symlink_to(setting.lasting / "converted")
            config = setting.config(
                collection, topic.id, [topic], execution={"cache_dir": str(cache)}
            )
            ours += _run(setting, config).seconds
            (search,) = trec_rag.run(config).results(SearchResult).values()
            pairs = _recipe_pairs(setting, collection, search)
            began = time.perf_counter()
            peer.predict(random.Random(0).sample(pairs, SAMPLED_PAIRS))
            theirs += (time.perf_counter() - began) * len(pairs) / SAMPLED_PAIRS
            total += len(pairs)
            replays.append(
                _run(
                    setting,
                    config,
                    "--offline-cache-only",
                    "--set",
                    f"experiment.output_dir={cache}-replay",
                )
            )
        counts.append(f"{total // TIMED_TOPICS:,} a topic on {collection}")
        times = (
            f"{ours / TIMED_TOPICS:.1f} s",
            f"the reference recipe: {theirs / TIMED_TOPICS:,.0f} s",
        )
        rows.append(
            Row(
                f"A cold topic, {collection}",
                *times,
                f"{theirs / ours:.0f}×",
                "≥ 50×",
                theirs / ours >= 50,
            )
        )
    peak, seconds = max(each.megabytes for each in replays), [each.seconds for each in replays]
    replay = f"{min(seconds):.1f} to {max(seconds):.1f} s, {peak:.0f} MB"
    rows.append(
        Row(
            "Replaying a topic",
            replay,
            "the reference system's own report: 132 s, 5 GB",
            "",
            "under 500 MB",
            peak < 500,
        )
    )
    method = (
        f"**Topics.** {TIMED_TOPICS} seeded topics a collection. Ours is a whole `trec-rag run` "
        "process with nothing cached but the converted models, from indexing to the answer; a "
        "replay is another, into a new experiment. For the recipe, only its passage scoring is "
        f"counted: its pairs on the same lanes ({' and '.join(counts)}), at the speed of "
        f"`CrossEncoder.predict` on a seeded sample of {SAMPLED_PAIRS}."
    )
    return Section(rows, method)


def quality(setting: Setting) -> Section:
    rows = []
    for collection, (count, cuts) in QUALITY.items():
        topics, scores = random.Random(0).sample(setting.topics(collection), count), []
        recipe = {
            name: getattr(RECIPE, name).model_dump(exclude_unset=True)
            for name in ("passage", "submission")
        }
        nuggets = setting.data / collection / "nugget_qrels.txt"
        labels = {
            "nugget_qrels": nuggets if nuggets.exists() else None,
            "topics": [t.id for t in topics],
        }
        for name, blocks in (("ours", {}), ("recipe", recipe | cuts)):
            # Evidence has no part in either run.
            config = setting.config(
                collection,
                f"{collection}-{name}",
                topics,
                nuggets={"evidence_budget_per_subnarrative": 1},
                **blocks,
            )
            folder = trec_rag.run(config).output_dir
            scores.append(
                evaluate_run(folder, setting.data / collection / "qrels.txt", **labels).metrics
            )
        for metric in ["ndcg@10", "gain"][: 1 + nuggets.exists()]:
            ours, theirs = (each[metric] for each in scores)
            rows.append(
                Row(
                    f"{metric}, {collection}",
                    f"{ours:.3f}",
                    f"the reference recipe{', cut down' * bool(cuts)}: {theirs:.3f}",
                    f"{ours - theirs:+.3f}",
                    "no lower",
                    ours >= theirs,
                )
            )
    method = (
        f"**Quality.** {QUALITY['haystack'][0]} seeded haystack topics and "
        f"{QUALITY['aila2019'][0]} of aila2019, which is too few to show a small difference. The "
        "recipe runs on our scorer, in its `narrative` ordering. On aila2019 it is cut to the "
        "narrative's lane and 100 documents, since in full it takes a quarter of an hour a topic "
        "even so."
    )
    return Section(rows, method)


def warm_ask(setting: Setting) -> Section:
    folder = hub.download(hub.SCORER, for_conversion=False)
    load = f"from sentence_transformers import CrossEncoder; CrossEncoder('{folder}')"
    cache, ours, theirs = setting.scratch / "warm", [], []
    for topic in random.Random(0).sample(setting.topics("scifact"), 4):
        ours.append(
            python(
                "-m",
                "trec_rag",
                "ask",
                topic.narrative,
                "--corpus",
                setting.corpus("scifact"),
                TREC_RAG_CACHE_ROOT=cache,
            ).seconds
        )
        theirs.append(python("-c", load).seconds)
    mine, peer = median(ours[1:]), median(theirs[1:])
    row = Row(
        "A warm `ask`",
        f"{mine:.1f} s",
        f"importing sentence-transformers and loading the model: {peer:.1f} s",
        f"{peer / mine:.1f}×",
        "faster",
        mine < peer,
    )
    return Section(
        [row],
        "**Warm `ask`.** The median of three new questions on SciFact, as whole processes, after "
        "one that builds the index.",
    )

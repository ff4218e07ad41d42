"""Whole topics and questions: cold, replayed and warm."""

import json
import random
import time
from statistics import median

from measuring import ROOT, Row, Section, Setting, python
from scoring import installed_scorer

import trec_rag
from trec_rag.core.records.retrieval import SearchResult
from trec_rag.core.storage.cache import Cache
from trec_rag.core.text.splitting import chunk
from trec_rag.corpus.cached import CachedCorpus
from trec_rag.corpus.local.corpus import LocalCorpus
from trec_rag.models import hub

TIMED_TOPICS, SAMPLED_PAIRS = 2, 192
RECIPE = trec_rag.load_config(ROOT / "configs/reference-local.yaml")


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
    for collection in ("haystack", "aila2019"):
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

"""The nuggets in the extractive answer, beside those in the best-scoring sentences."""

import json
from collections import defaultdict
from contextlib import closing
from itertools import zip_longest

import numpy as np
from asking import Asker
from measuring import Row, Section, Setting
from systems import mean, run, versus

import trec_rag
from trec_rag.core import limits
from trec_rag.core.formats.tables import json_rows
from trec_rag.core.records.retrieval import SearchResult
from trec_rag.evaluation import Judge, evaluate_nuggets
from trec_rag.evaluation.formats.nuggets import read_nuggets
from trec_rag.evaluation.nuggets import local_nugget_judge
from trec_rag.evidence_bundle.quotes import candidates
from trec_rag.workflows.services import Services


def nuggets(setting: Setting) -> Section:
    topics, gold = setting.topics("haystack"), setting.data / "haystack/nuggets.jsonl"
    outcome = run(setting, "haystack", topics, {})
    services = Services(trec_rag.load_config(setting.config("haystack", "plain", topics)), False)
    with closing(services.cache):
        plain = setting.scratch / "plain.jsonl"
        searches = outcome.results(SearchResult).values()
        plain.write_text("".join(json.dumps(_baseline(s, services)) + "\n" for s in searches))
        twice = _said_twice(outcome.results(trec_rag.Answer), read_nuggets(gold), services)
    judge = Judge(overrides={"execution.cache_dir": setting.lasting})
    ours, theirs = (
        {
            id: each["all_strict"]
            for id, each in evaluate_nuggets(path, gold, judge=judge).topics.items()
        }
        for path in (outcome.output_dir / "rag_output_trec_rag_2026.jsonl", plain)
    )
    ratio = mean(ours) / mean(theirs)
    rows = [
        Row(
            "Nuggets in the answer, haystack",
            f"{mean(ours):.3f}",
            f"the best-scoring sentences: {mean(theirs):.3f}",
            f"{ratio:.1f}×, {versus(ours, theirs)}",
            "≥ 0.65",
            mean(ours) >= 0.65,
        ),
        Row("Nuggets said twice, haystack", f"{twice:.1%}", "", "", "none", not twice),
    ]
    method = (
        "**Answers.** `all_strict` by the local nugget judge, which like the writer goes largely "
        "by words. The baseline scores every sentence of each facet's passages against the facet, "
        "and the facets take turns up to the word limit. A nugget is said twice if two sentences "
        "each support it fully. The weights were fitted on haystack, among others. Its documents "
        "repeat their facts, so the lead will be smaller where each fact has one source."
    )
    return Section(rows, method)


def trec_2024(setting: Setting) -> Section:
    folder = setting.data / "rag24-nuggets"
    asker = Asker(setting, setting.corpus("rag24-segments"), {"generation.maximum_words": 400})
    gold, judge = read_nuggets(folder / "nuggets.jsonl"), local_nugget_judge(asker.services.cache)

    def vital_strict(id: str, answer: str) -> float:
        vital = [(each.text, answer) for each in gold[id] if each.vital]
        return judge.label(vital).count("support") / len(vital)

    systems = defaultdict(list)
    for _, row in json_rows(folder / "assignments.jsonl.gz"):
        if row["qid"] in gold:
            systems[row["run_id"]].append(vital_strict(row["qid"], row["answer_text"]))
    theirs = np.array([np.mean(each) for each in systems.values()])
    answers = {each.id: asker.ask(each.narrative) for each in setting.topics("rag24-nuggets")}
    texts = {id: "\n".join(s.markdown for s in each.sentences) for id, each in answers.items()}
    ours = np.mean([vital_strict(id, text) for id, text in texts.items()])
    row = Row(
        "Vital nuggets in 400 words, TREC 2024",
        f"{ours:.3f}",
        f"{len(theirs)} systems: median {np.median(theirs):.3f}, best {theirs.max():.3f}",
        f"rank {1 + (theirs > ours).sum()} of {len(theirs) + 1}",
        "above the median",
        bool(ours > np.median(theirs)),
    )
    method = (
        f"**TREC 2024.** `vital_strict` on the {len(answers)} topics of rag24-nuggets, whose "
        "nuggets are NIST's. The local nugget judge labels every system's answers, and it favours "
        "extracts. No weight was fitted on these topics, but their scores were in view when "
        "the method and the rules for an answer's length were chosen, and the judge was fitted to "
        "NIST's labels of them. "
        "With so few topics, the score is uncertain by about 0.06. Our corpus has only 20 segments "
        "for each topic, and lacks many of the nuggets."
    )
    return Section([row], method)


def _baseline(search: SearchResult, services: Services) -> dict:
    documents, ranked = services.corpus.documents(search.bodies), []
    for lane in search.lanes[1:]:
        found = (candidates(documents[p.document_id], p.start, p.end) for p in lane.passages)
        texts = list(dict.fromkeys(each.text for own in found for each in own))
        logits = services.scorer.score([(lane.lane.facet, text) for text in texts])
        ranked.append([texts[row] for row in np.argsort(-logits, kind="stable")])
    turns = list(dict.fromkeys(text for turn in zip_longest(*ranked) for text in turn if text))
    fit = np.cumsum([len(text.split()) for text in turns]) <= limits.ANSWER_WORDS
    return {
        "metadata": {"narrative_id": search.topic.id, "narrative": search.topic.narrative},
        "references": [],
        "answer": [{"text": text, "citations": []} for text in turns[: fit.sum()]],
    }


def _said_twice(answers: dict, gold: dict, services: Services) -> float:
    judge, twice = local_nugget_judge(services.cache), []
    for id, answer in answers.items():
        for nugget in gold[id]:
            labels = judge.label([(nugget.text, each.text) for each in answer.sentences])
            twice.append(labels.count("support") > 1)
    return float(np.mean(twice))

"""Answers to the question sets, beside the plain pipeline's."""

from statistics import fmean, median

import numpy as np
from asking import Asker
from measuring import Row, Section, Setting
from question_sets import SPAN_SETS, Question, Split, company_of, corpus_of, others_of, questions_of
from systems import versus

from trec_rag.core.records.documents import Span
from trec_rag.core.text.splitting import sentences_near
from trec_rag.rag.shape import word_count

LEAST_REFUSED = {"xquad-en": 0.8, "clapnq": 0.6}


def span_sets(setting: Setting, split: Split = "held out") -> Section:
    rows = []
    for name in SPAN_SETS:
        questions = questions_of(setting.data, name, split)
        rows += _rows(setting, name, questions)
    method = (
        "**Questions.** Each set is split by a seed. The weights were fitted on one part, and "
        "these figures are from the other, which was also scored before two last changes to the "
        "length of answers: 150 answerable questions of each set, and up to 100 "
        "that the corpus does not answer. A quote holds the evidence if they share half of the "
        "shorter one, or if it is on the evidence's page. A refusal counts as a miss. A sentence "
        "that opens with a pronoun is quoted with the one before it, which gives it a second "
        "chance. The plain pipeline splits the five best passages of `trec_rag.search` into "
        "sentences, and gives the three that the same cross-encoder scores highest. The reader "
        "was trained on SQuAD, from whose development set xquad-en is drawn, so it is at home "
        "there. A model wrote the questions of excerpts, and people those of the other sets. "
        "Its finance text repeats itself, and the same words from another place count as a miss."
    )
    return Section(rows, method)


def filings(setting: Setting, split: Split = "held out") -> Section:
    corpus = corpus_of(setting.data, "filings")
    questions, asker = questions_of(setting.data, "filings", split), Asker(setting, corpus)
    named = [each for each in questions if each.names_its_company]
    own = [
        company_of(span.document_id) == each.company
        for each in named
        for span in asker.ask(each.text).sources
    ]
    refused = [
        not Asker(setting, corpus, others_of(corpus, each)).ask(each.text).sources for each in named
    ]
    rows = [
        Row(
            "Citations from the company that is asked about, filings",
            f"{fmean(own):.1%} of {len(own)}",
            "",
            "",
            "≥ 95%",
            fmean(own) >= 0.95,
        ),
        Row("Refused without that company's filings", f"{fmean(refused):.1%}", "", "", "", None),
        *(row._replace(target="", met=None) for row in _rows(setting, "filings", questions)),
    ]
    method = (
        f"**Filings.** The {len(questions)} analysts' questions that were not tuned on, of which "
        f"{len(named)} name their company. Many need arithmetic on several tables, which an "
        "extractive answer does not do."
    )
    return Section(rows, method)


def _rows(setting: Setting, name: str, questions: list[Question]) -> list[Row]:
    corpus = corpus_of(setting.data, name)
    asker, searcher = Asker(setting, corpus), Asker(setting, corpus, {"planning.strategy": "none"})
    answerable = [each for each in questions if each.evidence]
    answers = {each.id: asker.ask(each.text) for each in questions}
    ours = {each.id: list(map(each.is_held_by, answers[each.id].sources)) for each in answerable}
    quoted = {each.id: _plain(searcher, each.text) for each in answerable}
    plain = {each.id: list(map(each.is_held_by, quoted[each.id])) for each in answerable}
    first, plain_first = ({id: float(any(x[:1])) for id, x in own.items()} for own in (ours, plain))
    some, plain_some = ({id: float(any(x)) for id, x in own.items()} for own in (ours, plain))
    fewer = 1 - (1 - fmean(first.values())) / (1 - fmean(plain_first.values()))
    words = median(word_count(answers[id].sentences) for id in ours)
    plain_words = median(sum(len(span.quote.split()) for span in own) for own in quoted.values())
    wrongly = fmean(not held for held in ours.values())
    rows = [
        Row(
            f"The first sentence holds the evidence, {name}",
            f"{fmean(first.values()):.3f}",
            f"plain {fmean(plain_first.values()):.3f}",
            f"{fewer:.0%} fewer misses, {versus(first, plain_first)}",
            "a third fewer misses",
            fewer >= 1 / 3,
        ),
        Row(
            f"Any sentence does, {name}",
            f"{fmean(some.values()):.3f} in {words:.0f} words",
            f"plain {fmean(plain_some.values()):.3f} in {plain_words:.0f} words",
            versus(some, plain_some),
            "no lower, in a median of ≤ 80 words",
            sum(some.values()) >= sum(plain_some.values()) and words <= 80,
        ),
        Row(
            f"Answerable questions refused, {name}",
            f"{wrongly:.1%}",
            "",
            "",
            "≤ 5%",
            wrongly <= 0.05,
        ),
    ]
    if least := LEAST_REFUSED.get(name):
        refused = [not answer.sources for id, answer in answers.items() if id not in ours]
        rightly = f"{fmean(refused):.1%} of {len(refused)}"
        work = f"Unanswered questions refused, {name}"
        rows.append(Row(work, rightly, "", "", f"≥ {least:.0%}", fmean(refused) >= least))
    return rows


def _plain(searcher: Asker, question: str) -> list[Span]:
    search, services = searcher.search(question), searcher.services
    best = search.lanes[0].scored[:5]
    documents = services.corpus.documents(
        {p.document_id: search.bodies[p.document_id] for p in best}
    )
    sentences = [
        documents[id].span(left, right)
        for _, id, start, end, *_ in best
        for left, right in sentences_near(documents[id].text, start, end, ())
        if start <= (left + right) // 2 < end
    ]
    logits = services.scorer.score([(question, span.sentence) for span in sentences])
    return [sentences[row] for row in np.argsort(-logits, kind="stable")[:3]]

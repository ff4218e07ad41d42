import pytest
from pydantic import ValidationError

from trec_rag.core.records.documents import Document
from trec_rag.core.records.evidence import EvidenceBundle
from trec_rag.evidence_bundle.quotes import candidates


def found(text, **fields):
    return candidates(Document(text=text, **fields), 0, len(text))


def test_a_sentence_knows_the_run_of_sentences_that_it_leans_on():
    first, second = "The Moon pulls on the oceans.", "This raises two bulges."
    text = f"{first} {second} They make the tides. It is easy to see them."
    leaned_on = [[text[slice(*each)] for each in one.context] for one in found(text)]
    assert leaned_on == [[], [first], [f"{first} {second}"], []]


@pytest.mark.parametrize("item", ["the tide turns, ", "the tide turns "])
def test_text_without_full_stops_is_cut_into_parts_that_lose_nothing(item):
    text = (item * 100).strip()
    parts = [each.text for each in found(text)]
    assert " ".join(parts) == text
    assert max(len(each.split()) for each in parts) <= 90


def test_copies_are_dropped_and_paraphrases_make_one_claim(cli, project, write_corpus):
    fact = "Lactic acid bacteria give sourdough bread its sour taste."
    write_corpus(
        {
            "a": fact,
            "b": fact,
            "c": "Sourdough bread gets its sour taste from lactic acid bacteria.",
        }
    )
    bundle = cli("export", "run.yaml", "--topic", "loaf", "--show").json()
    (claim,) = bundle["claims"]
    assert sorted(id.split("@")[0] for id in claim["span_ids"]) in (["a", "c"], ["b", "c"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda b: b["groups"][0]["findings"][0]["span"].update(quote="Invented."),
            "not in passage",
        ),
        (lambda b: b["claims"][0].update(span_ids=["x@0-1"]), "unknown span"),
        (lambda b: b["selections"].pop(), "needs one selection"),
        (lambda b: b["orderings"]["useful"].append("x"), "just the selected"),
    ],
)
def test_a_bundle_checks_itself(cli, project, change, message):
    bundle = cli("export", "run.yaml", "--topic", "sea", "--show").json()
    assert all(group["findings"] for group in bundle["groups"])
    change(bundle)
    with pytest.raises(ValidationError, match=message):
        EvidenceBundle.model_validate(bundle)


def test_a_question_is_not_quoted():
    text = "Why do the tides come and go? The Moon pulls on the oceans."
    assert [each.text for each in found(text)] == ["The Moon pulls on the oceans."]


def test_a_lead_in_is_quoted_only_with_the_command_that_it_introduces():
    text = "The call for fitting a model is as follows:\n\n```\nlm(y ~ x)\n```"
    (only,) = found(text, non_prose=[(text.index("```"), len(text))])
    assert (only.start, only.end, only.form) == (0, len(text), "code")

import hashlib
from pathlib import Path

import pytest
from fpdf import FPDF

import trec_rag
from trec_rag.core.formats.topics import read_topics


@pytest.fixture
def ask(sample):
    narratives = {topic.id: topic.narrative for topic in read_topics(sample / "topics.tsv")}
    return lambda question, **options: trec_rag.ask(
        narratives.get(question, question), sample / "corpus", **options
    )


def by_heading(answer):
    sections = {}
    for sentence in answer.sentences:
        if sentence.kind == "heading":
            sections[sentence.text] = ""
        else:
            sections[next(reversed(sections))] += sentence.text + " "
    return sections


def test_each_facet_is_answered_from_the_right_documents_once(ask):
    answer = ask("heat-pumps")
    sections = by_heading(answer)
    assert "£10,000" in sections["What do they cost to install and run?"]
    assert "decibels" in sections["Are they noisy enough to disturb my neighbours?"]
    assert "Not answered" not in sections
    assert all("heat pump" in Path(s.place.file).read_text().lower() for s in answer.sources)
    assert str(answer).count("warms a home") == 1


def test_a_facet_without_evidence_is_named(ask):
    (gap,) = [each.text for each in ask("pollinators").sentences if each.kind == "gap"]
    assert "New Zealand" in gap


@pytest.mark.parametrize(
    "question", ["Who won the 1998 World Cup?", "What does a heat lamp for reptiles cost?"]
)
def test_a_question_that_the_corpus_does_not_answer(ask, question):
    (sentence,) = ask(question).sentences
    assert (sentence.kind, sentence.citations) == ("gap", ())
    assert sentence.text.startswith(f"Not found: “{question}” has no answer in the best ")
    assert Path(sentence.nearest.place.file).is_file()


@pytest.mark.parametrize("limit", [50, 150])
def test_the_word_limit_counts_headings_and_gaps(ask, limit):
    record = ask("pollinators", overrides={"generation.maximum_words": limit}).track_record(
        "t", "r", "d"
    )
    assert limit / 2 < sum(len(each["text"].split()) for each in record["answer"]) <= limit


def test_offsets_lead_to_the_files_own_characters(cli):
    text = "😀 字 e\u0301\n\nTides are caused by the gravity\nof the Moon 🌙 and the Sun.\n"
    Path("docs").mkdir()
    Path("docs/sea notes.txt").write_text(text)
    (sentence,) = cli("ask", "What causes tides?", "--corpus", "docs", "--json").json()["sentences"]
    (span,) = sentence["citations"]
    assert sentence["text"] == "Tides are caused by the gravity of the Moon 🌙 and the Sun."
    assert text[span["start"] : span["end"]] == span["quote"]
    assert span["text_sha256"] == hashlib.sha256(text.encode()).hexdigest()
    assert (span["place"]["file"], span["place"]["line"]) == ("docs/sea notes.txt", 3)


def test_a_citation_names_its_page(cli):
    pdf = FPDF()
    pdf.set_font("helvetica")
    for text in [
        "Bread rises when yeast ferments it.",
        "Tides are caused by the gravity of the Moon.",
    ]:
        pdf.add_page()
        pdf.text(20, 100, text)
    pdf.output("paper.pdf")
    assert "[1] paper.pdf, page 2" in cli("ask", "What causes tides?", "--corpus", "paper.pdf").out


def test_a_documents_markup_stays_text(cli, write_corpus):
    corpus = write_corpus(
        {"<b>": "Tides are [red]caused[/red] by the <img src=x> Moon \x1b[2J and its gravity."}
    )
    shown = cli("ask", "What causes tides?", "--corpus", corpus).out
    assert "[red]caused[/red]" in shown
    assert "\x1b" not in shown
    for result in (trec_rag.ask("What causes tides?", corpus), trec_rag.search("tides", corpus)):
        assert "&lt;img src=x&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_a_denial_or_another_figure_is_no_repeat(write_corpus):
    findings = {
        "a": "In the trial, the drug reduced blood pressure in elderly patients by 12 points.",
        "b": "In the trial, the drug reduced blood pressure in elderly patients by 3 points.",
        "c": "In the trial, the drug did not reduce blood pressure in elderly patients.",
        "d": "In the trial, the drug lowered blood pressure in elderly patients by 12 points.",
    }
    cited = trec_rag.ask("Did the drug reduce blood pressure?", write_corpus(findings)).references
    assert sorted(cited) in (["a", "b", "c"], ["b", "c", "d"])


def test_short_notes_are_evidence():
    Path("notes.md").write_text(
        "# Meeting\n\n- Grant deadline: 30 April\n- Freezer B broke on Tuesday\n"
    )
    assert (
        trec_rag.ask("When is the grant deadline?", "notes.md").sentences[0].text
        == "Grant deadline: 30 April"
    )


def test_a_fact_comes_first_and_the_answer_stops(ask):
    sentences = ask("How much does it cost to install an air-to-water heat pump?").sentences
    assert "£10,000" in sentences[0].text
    assert len(sentences) <= 3


def test_an_open_question_gets_many_facts_within_the_length_that_it_asks_for(ask):
    assert len(ask("Why are bees declining?").sources) > 5
    assert len(ask("Why are bees declining? Answer in two sentences.").sources) == 2
    short = ask("Why are bees declining? Answer in 60 words.")
    assert 30 < sum(len(each.text.split()) for each in short.sentences) <= 60


def test_a_misspelt_word_gets_a_suggestion(ask):
    (gap,) = ask("What is a refrigreant?").sentences
    assert "For “refrigreant”, try “refrigerant”." in gap.text


def test_a_summary_has_points_from_the_whole_document(sample):
    path = sample / "corpus/varroa-mites.md"
    answer = trec_rag.ask("Summarize this document", path)
    assert "Varroa" in answer.sentences[0].text
    assert max(span.start for span in answer.sources) > len(path.read_text()) / 3
    assert sum(len(span.quote) for span in answer.sources) < len(path.read_text()) / 2


def test_a_sentence_brings_along_what_it_leans_on(write_corpus):
    text = "The barrage at La Rance is in Brittany. It opened in 1966."
    answer = trec_rag.ask("When did the La Rance barrage open?", write_corpus({"a": text}))
    assert [each.text for each in answer.sentences] == [text]


def test_a_list_comes_with_its_lead_in():
    steps = (
        "To bleed a radiator:\n\n1. Turn the heating off.\n2. Open the valve.\n3. Close it again."
    )
    Path("home.md").write_text(f"# Home\n\nThe boiler is in the cellar.\n\n{steps}\n")
    first = trec_rag.ask("How do I bleed a radiator?", "home.md").sentences[0]
    assert (first.form, first.citations[0].quote) == ("list", steps)


def test_an_identifier_is_answered_by_its_definition():
    Path("manual.html").write_text(
        "<dl><dt>--short</dt><dd>The default length is the value of core.width.</dd>"
        "<dt>core.width</dt><dd>If it is unset, names are cut to nine letters.</dd></dl>"
    )
    answer = trec_rag.ask("What is the default value of core.width?", "manual.html")
    assert "nine letters" in answer.sentences[0].text


def test_glued_search_snippets_are_not_quoted(write_corpus):
    spam = (
        "Tides are caused by the moon essay tides are caused by the moon essay and the. "
        "Jan 5, 2016 · what causes tides free essays on what causes tides the highest are in.The "
        "tides are caused by the wind of the sea and. read more about tides in january of the. "
    )
    corpus = write_corpus({"spam": spam * 4, "real": "Tides are caused by the Moon's gravity."})
    assert trec_rag.ask("What causes tides?", corpus).references == ["real"]

import json
import textwrap
from pathlib import Path

import pytest

from trec_rag.core.storage.cache import Cache
from trec_rag.judges import support as module
from trec_rag.judges.support import LocalVerifier
from trec_rag.models.engines.cpu import CpuEncoder

PASSAGE = (
    "Marta Lindqvist designed the harbour bridge in Bergen, which opened in 1932. "
    "The bridge carries 12,000 vehicles a day on four lanes. "
    "Its steel deck was replaced in 1987 at a cost of 40 million kroner. "
    "Cyclists are not allowed on the upper deck. The toll is collected by cameras."
)
TRUE = "The bridge carries 12,000 vehicles a day."
HALF_TRUE = "The bridge carries 12,000 vehicles a day, and storms often close it during winter."
UNRELATED = "Sourdough bread rises because wild yeast ferments the flour."
FILLER = "The committee met on Tuesday and adjourned. "


@pytest.fixture(scope="module")
def verifier(shared_cache):
    return LocalVerifier(Cache(shared_cache))


def test_support_is_full_partial_or_none(verifier):
    full, partial, none = verifier.verify([(s, PASSAGE) for s in (TRUE, HALF_TRUE, UNRELATED)])
    assert [full.label, partial.label, none.label] == ["FS", "PS", "NS"]
    assert 1 >= full.strength > partial.strength > none.strength >= 0
    assert [full.hopeless, partial.hopeless, none.hopeless] == [False, False, True]


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    [
        (TRUE, "12,000", "21,000"),
        ("The bridge has four lanes.", "four", "six"),
        ("Replacing the steel deck cost 40 million kroner.", "million", "billion"),
        ("The steel deck was replaced in 1987.", "1987", "1932"),
        ("The harbour bridge in Bergen opened in 1932.", "Bergen", "Oslo"),
        ("Lindqvist designed the harbour bridge.", "Lindqvist", "Eiffel"),
        ("The toll is collected by cameras.", "is", "isn't"),
        ("Cyclists are not allowed on the upper deck.", "not ", ""),
    ],
)
def test_a_changed_number_name_or_denial_is_not_full_support(verifier, sentence, old, new):
    before, after = verifier.verify([(sentence, PASSAGE), (sentence.replace(old, new), PASSAGE)])
    assert before.label == "FS"
    assert after.label != "FS"
    assert after.strength < before.strength


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    [
        ("In 1987 its steel deck was replaced.", "1987", "1932"),
        ("The harbour bridge was designed by Lindqvist.", "Lindqvist", "Haugen"),
    ],
)
def test_a_number_or_name_from_elsewhere_in_the_passage_is_noticed(verifier, sentence, old, new):
    passage = f"{PASSAGE} Ferries are run by Nils Haugen."
    before, after = verifier.verify([(sentence, passage), (sentence.replace(old, new), passage)])
    assert before.label == "FS"
    assert after.label != "FS"


def test_a_denial_reaches_a_distant_statement(verifier):
    pair = ("The deck is rusting.", "No recent inspection has ever found that the deck is rusting.")
    assert verifier.verify([pair])[0].label != "FS"


@pytest.mark.parametrize(
    "sentence",
    [
        "3. The **bridge** carries [12000 vehicles](https://example.org/7) a day [2].",
        "| Harbour bridge | 4 lanes | 12,000 vehicles a day |",
        "Cyclists cannot use the upper deck.",
    ],
)
def test_markup_and_spelling_are_not_changes(verifier, sentence):
    assert verifier.verify([(sentence, PASSAGE)])[0].label == "FS"


def test_a_passage_may_be_long_or_hard_wrapped(verifier):
    passages = [PASSAGE, textwrap.fill(PASSAGE, 50), FILLER * 500 + PASSAGE + " " + FILLER * 500]
    plain, *others = verifier.verify([(TRUE, passage) for passage in passages])
    assert others == [plain, plain]


def test_nothing_supports_nothing(verifier):
    assert verifier.verify([]) == []
    found = verifier.verify([(TRUE, ""), ("", PASSAGE), ("", ""), ("|---|", "\n")])
    assert {support.label for support in found} == {"NS"}


def test_results_do_not_depend_on_the_batch(verifier, empty_cache):
    pairs = [(sentence, PASSAGE) for sentence in (TRUE, HALF_TRUE, UNRELATED)]
    fresh = LocalVerifier(Cache(empty_cache))
    assert [fresh.verify([pair])[0] for pair in pairs] == verifier.verify(pairs)


def test_the_identity_covers_the_weights(verifier, shared_cache, monkeypatch):
    weights = json.loads(module.WEIGHTS_FILE.read_text()) | {"full_from": 9}
    Path("weights.json").write_text(json.dumps(weights))
    monkeypatch.setattr(module, "WEIGHTS_FILE", Path("weights.json"))
    assert LocalVerifier(Cache(shared_cache)).identity != verifier.identity


def test_the_command_labels_rows_and_replays_them_without_a_model(cli, monkeypatch):
    row = {"Id": 7, "sentence": TRUE, "passage": PASSAGE}
    Path("pairs.jsonl").write_text(json.dumps(row))
    assert cli("verify", "pairs.jsonl").json() == row | {"support": "FS"}
    monkeypatch.delattr(CpuEncoder, "__init__")
    assert cli("verify", "pairs.jsonl", "--offline-cache-only").json()["support"] == "FS"


def test_the_command_names_a_bad_row(cli):
    Path("pairs.jsonl").write_text(json.dumps({"query": TRUE, "passage": PASSAGE}))
    assert "line 1: give 'sentence' and 'passage'" in cli("verify", "pairs.jsonl", code=2).err

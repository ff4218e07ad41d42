from trec_rag.evidence_bundle.coverage import agreement_scores, similarity_matrix

FACT = "The barrage at La Rance has made tidal power for Brittany since 1966."
RETOLD = "Since 1966, Brittany has had tidal power from the La Rance barrage."
UNRELATED = ["Wild yeast ferments flour.", "Queens move in straight lines.", "Owls hunt at night."]


def agreement(other, document="b"):
    sentences = [FACT, other, *UNRELATED]
    return agreement_scores(
        similarity_matrix(sentences), sentences, ["a", document, "c", "d", "e"]
    )[0]


def test_only_another_documents_own_words_agree():
    assert agreement(RETOLD) > 0
    assert agreement(RETOLD, document="a") == 0
    assert agreement(FACT.upper()) == 0


def test_a_denial_or_another_figure_does_not_agree():
    assert agreement(RETOLD.replace("has had", "has not had")) == 0
    assert agreement(RETOLD.replace("1966", "1984")) == 0


def test_a_template_filled_in_twice_does_not_agree_with_itself():
    assert agreement(FACT.replace("Brittany", "Normandy")) == 0

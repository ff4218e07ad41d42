"""Words as BM25 sees them, for documents and for passages alike."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache

import tantivy

TEXT_FIELD = "text"
_ANALYZER_NAME = "english"

_NEGATION = re.compile(r"(?i)\b(?:not(?! only| just)|no|never|neither|cannot|none)\b|n['’]t\b")
_FIGURE = re.compile(r"(?:(?<!\S)[-−])?\d+(?:[.,]\d+)*")

FUNCTION_WORDS = frozenset(
    """a about above across after again against all along alongside also although am among an
    and any are around as at be because been before being below between both but by can could d
    did do does doing down during each either else etc even ever for from further had has have
    having he her here hers him his how however i if in into is it its itself just ll m may me
    might mine more most much must my myself neither no nor not of off on once only onto or
    other our ours out over own per rather re really s several shall she should so some such t
    than that the their theirs them themselves then there these they this those though through
    throughout to too toward towards under until up upon us ve versus very via vs was we were
    what whatever when where whereas whether which while who whom whose why will with within
    without would yet you your yours""".split()
)


@cache
def _analyzer() -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    for step in (
        tantivy.Filter.remove_long(100),
        tantivy.Filter.lowercase(),
        tantivy.Filter.stopword("english"),
        tantivy.Filter.ascii_fold(),
        tantivy.Filter.stemmer("english"),
    ):
        builder = builder.filter(step)
    return builder.build()


def normalized(text: str) -> str:
    """The text in Unicode NFKC, so that accents and ligatures have one encoding."""
    return unicodedata.normalize("NFKC", text)


def stems(text: str) -> list[str]:
    """A document's words, as the index holds them."""
    return _analyzer().analyze(normalized(text))


def terms(text: str) -> list[str]:
    """The stems of the content words. An all-caps word such as 'WHO' is never a function word."""
    words = re.findall(r"[^\W_]+", normalized(text))
    content = [w for w in words if w.lower() not in FUNCTION_WORDS or (w[1:] and w.isupper())]
    return _analyzer().analyze(" ".join(content))


def query_terms(text: str) -> list[str]:
    return terms(text) or stems(text)


@lru_cache(4096)
def negation_and_numbers(text: str) -> tuple[bool, frozenset[str]]:
    """Whether the text has a negation, and its numbers. Similar sentences may differ in these."""
    return bool(_NEGATION.search(text)), frozenset(_FIGURE.findall(text))


def conflict(one: str, other: str) -> bool:
    """Whether only one of the texts has a negation, or each has a number that the other lacks."""
    (denies, figures), (denied, given) = negation_and_numbers(one), negation_and_numbers(other)
    return denies != denied or bool(figures - given and given - figures)


def schema_builder() -> tantivy.SchemaBuilder:
    builder = tantivy.SchemaBuilder()
    return builder.add_text_field(TEXT_FIELD, tokenizer_name=_ANALYZER_NAME, index_option="freq")


def with_analyzer(index: tantivy.Index) -> tantivy.Index:
    index.register_tokenizer(_ANALYZER_NAME, _analyzer())
    index.config_reader("manual")
    return index


def bag_of_words(schema: tantivy.Schema, text: str) -> tantivy.Query:
    """A query built from terms, so that no character in the text is syntax."""
    counts = Counter(query_terms(text))
    clauses = [
        (tantivy.Query.term_query(schema, TEXT_FIELD, term, "freq"), count)
        for term, count in sorted(counts.items())
    ]
    return tantivy.Query.boolean_query(
        [(tantivy.Occur.Should, tantivy.Query.boost_query(query, n)) for query, n in clauses]
    )

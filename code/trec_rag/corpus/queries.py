"""Queries short enough for Lucene and for a URL."""

import re
from urllib.parse import quote_plus

from trec_rag.core import usage

# Lucene refuses over 1,024 clauses, and most web servers a request line over 8 KB.
_MOST_TERMS = 1000
_MOST_URL_BYTES = 6000
# Never fewer than Lucene finds: in some scripts each character is a term.
_TERM = re.compile(r"[A-Za-z0-9]+|[^\x00-\x7f]")


def capped(query: str) -> str:
    """The query, or as many of its first terms as fit."""
    end = size = 0
    for number, term in enumerate(_TERM.finditer(query), 1):
        size += len(quote_plus(query[end : term.end()]))
        if number > _MOST_TERMS or size > _MOST_URL_BYTES:
            usage.note(f"A query of {len(query):,} characters was cut to its first {end:,}.")
            return query[:end]
        end = term.end()
    # What follows the last term is punctuation, which matches nothing.
    return query if len(quote_plus(query)) <= _MOST_URL_BYTES else query[:end]

"""The sizes beyond which input is refused. docs/formats-and-limits.md states them."""

DOCUMENT_CHARACTERS = 50_000_000
LINE_CHARACTERS = 2 * DOCUMENT_CHARACTERS
# Of a run or of qrels.
RUN_ROW_CHARACTERS = 10_000
NARRATIVE_CHARACTERS = 100_000
CLAIM_CHARACTERS = 100_000
# Qdrant's own.
VECTOR_DIMENSIONS = 65_536

# Parsers need memory for each part of a file, however short the parts are.
JSON_VALUES = 10_000_000
MARKUP_TAGS = 1_000_000
MARKDOWN_LINES = 300_000
# An HTML parser's time grows with the square of this.
HTML_DEPTH = 10_000
CONFIG_CHARACTERS = 1_000_000
# Each alias counts as all that it stands for.
CONFIG_VALUES = 100_000

# Files that are held in memory whole.
TOPICS_LINES = 1_000_000
SUBMITTED_LINES = 1_000_000
SUBMITTED_BYTES = 100_000_000
HANDOFF_BYTES = 1_000_000_000

# A PDF, or what a DOCX file unpacks to.
UNPACKED_BYTES = 500_000_000
# How many times its size a compressed file may unpack to, once that is past the allowance.
EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 100_000_000
# Each line or tag takes time to read, however short it is, so they are held to the size too.
# A long Word table of "yes" and "no" has about 10.
PARTS_PER_PACKED_BYTE = 20
PARTS_ALLOWANCE = 100_000

# The track's own.
ANSWER_WORDS = 1024
CITATIONS_PER_SENTENCE = 3
RUN_ID_CHARACTERS = 20

"""The sizes beyond which input is refused. docs/formats-and-limits.md states them."""

DOCUMENT_CHARACTERS = 50_000_000
LINE_CHARACTERS = 2 * DOCUMENT_CHARACTERS
# The longest line of a run or qrels file.
RUN_ROW_CHARACTERS = 10_000
NARRATIVE_CHARACTERS = 100_000
CLAIM_CHARACTERS = 100_000
# Qdrant's limit.
VECTOR_DIMENSIONS = 65_536

# Parsers need memory for each part of a file, however short the parts are.
JSON_VALUES = 10_000_000
MARKUP_TAGS = 1_000_000
MARKDOWN_LINES = 300_000
# An HTML parser's time grows with the square of this.
HTML_DEPTH = 10_000
CONFIG_CHARACTERS = 1_000_000
# A YAML alias counts as all the values that it expands to.
CONFIG_VALUES = 100_000

# Files that are held in memory whole.
TOPICS_LINES = 1_000_000
SUBMITTED_LINES = 1_000_000
SUBMITTED_BYTES = 100_000_000
HANDOFF_BYTES = 1_000_000_000

# The size of a PDF, or of a DOCX file once unpacked.
UNPACKED_BYTES = 500_000_000
# The highest compression ratio. It applies only to files that unpack to more than the allowance.
EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 100_000_000
# Even an empty line or tag takes time to parse, so their number per compressed byte is limited.
# A long Word table of "yes" and "no" has about 10.
PARTS_PER_PACKED_BYTE = 20
PARTS_ALLOWANCE = 100_000

# The track's limits.
ANSWER_WORDS = 1024
CITATIONS_PER_SENTENCE = 3
RUN_ID_CHARACTERS = 20

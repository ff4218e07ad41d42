# The reference recipe's passage scoring, admission rule and three orderings, with the local
# planner and the small scorer.
experiment: {id: reference-local}
topics: {path: code/trec_rag/sample/topics.tsv}
retrieval: {corpus: code/trec_rag/sample/corpus}
passage:
  scoring_budget: all
  ranking: cross_encoder
  overflow: truncate
  chunk_max_characters: 3500
  chunk_overlap_characters: 350
submission:
  selection: reference
  orderings: [narrative, combo, breadth]

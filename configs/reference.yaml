# The reference recipe on the track's test topics: three runs, and single-pass answers.
# It scores every chunk of 1,000 documents a search with a 0.5B reranker, so it needs a GPU.
experiment: {id: reference}
topics: {path: trec-rag-data/trec-rag-2026/test-data/trec_rag_2026_queries.tsv}
execution: {max_cost_usd: 80}
planning: {model: "openrouter:deepseek/deepseek-v4-flash"}
retrieval: {index: climbmix-400b}
passage:
  model: mixedbread-ai/mxbai-rerank-base-v2
  revision: 3ea9d4dffa7d12a4f366be8e275c349de9fc9865
  scoring_budget: all
  ranking: cross_encoder
  overflow: truncate
  chunk_max_characters: 3500
  chunk_overlap_characters: 350
nuggets: {model: "openrouter:deepseek/deepseek-v4-flash"}
submission:
  run_desc: BM25, a cross-encoder on every chunk, and one writer call.
  selection: reference
  orderings: [narrative, combo, breadth]
generation:
  strategy: single_pass
  model: openrouter:openai/gpt-5.6-sol
  reasoning_effort: medium
  max_tokens: 12000
  concurrency: 4
  verify: false

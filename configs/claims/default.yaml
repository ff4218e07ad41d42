# victus-rag reads this when it runs in the checkout, unless there is a config/default.yaml.
# These values are the defaults. While the commented keys are unset, a query uses the file and the
# columns that its index was built from.
paths:
  # claims: data/claims.parquet
  artifacts: artifacts
  evaluation: data/evaluation.json
# parquet_contract:
#   id_column: claim_id
#   text_column: claim_text
#   embedding_column: embedding
qdrant:
  collection: claims
telemetry:
  enabled: false
  max_documents: 10

# One shard of a run plan. `trec-rag cloud dstack CONFIG --shards N` renders one of these for each,
# beside the folder `payload`, and adds the secrets' names and each variable's value.
type: task
name: trec-rag-worker
python: "3.12"
files:
  - payload:/trec-rag
working_dir: /trec-rag
env:
  - PACKAGE
  - BUNDLES
  - SHARD
commands:
  - uv pip install "$PACKAGE"
  - >-
    trec-rag worker --plan plan.json --shard "$SHARD" --to "$BUNDLES" --work-dir work
    --inputs inputs
resources:
  gpu: 24GB..
spot_policy: on-demand
max_price: 1.0
max_duration: 4h
idle_duration: 0s
retry:
  on_events: [no-capacity]
  duration: 1h

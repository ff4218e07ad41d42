# A run plan on a Ray cluster, in a fleet with `placement: cluster`.
# `trec-rag cloud dstack CONFIG --shards N --ray` renders it beside the folder `payload`, and adds
# the secrets' names and each variable's value.
type: task
name: trec-rag-ray
nodes: 2
startup_order: master-first
stop_criteria: master-done
python: "3.12"
files:
  - payload:/trec-rag
working_dir: /trec-rag
env:
  - PACKAGE
  - BUNDLES
  - RAY_AUTH_TOKEN=${{ secrets.RAY_AUTH_TOKEN }}
commands:
  - uv pip install "$PACKAGE"
  - >-
    if [ "$DSTACK_NODE_RANK" = 0 ]; then
    trec-rag ray head "$DSTACK_MASTER_NODE_IP:6379" --
    trec-rag worker --plan plan.json --shard 1/1 --to "$BUNDLES" --work-dir work --inputs inputs
    --set execution.backend=ray --set execution.ray_address=auto
    --set "execution.topic_workers=$DSTACK_NODES_NUM";
    else until trec-rag ray join "$DSTACK_MASTER_NODE_IP:6379"; do sleep 5; done; fi
resources:
  gpu: 24GB..
  shm_size: 8GB
spot_policy: on-demand
max_price: 1.0
max_duration: 4h
idle_duration: 0s
retry:
  on_events: [no-capacity]
  duration: 1h

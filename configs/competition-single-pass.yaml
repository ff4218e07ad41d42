# The recommended entry's second answer file, from the handoff of competition.yaml.
experiment: {id: entry-single}
inputs: {handoff_manifest: outputs/entry/generation_handoff_manifest.json}
execution: {max_cost_usd: 60}
submission:
  team_id: my-team
  run_desc: BM25 fused with a cross-encoder; one draft with verified citations.
generation:
  strategy: single_pass
  model: openrouter:openai/gpt-5.6-sol
  reasoning_effort: medium
  max_tokens: 12000

# The reference recipe's second answer file, from the handoff of reference.yaml.
experiment: {id: reference-multi}
inputs: {handoff_manifest: outputs/reference/generation_handoff_manifest.json}
execution: {max_cost_usd: 80}
submission: {run_desc: "A blueprint, a draft, an audit and screened edits."}
generation:
  strategy: multi_stage
  model: openrouter:openai/gpt-5.6-sol
  reasoning_effort: medium
  max_tokens: 12000
  concurrency: 4
  verify: false
  helper: {model: "openrouter:openai/gpt-5.6-luna", concurrency: 4}

import re
from pathlib import Path

import pytest

from trec_rag.core.config.loading import load_config, parse_assignments
from trec_rag.core.errors import InputError

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("passage: {modle: x}", "unknown key 'passage.modle'. Did you mean 'passage.model'?"),
        ("retreival: {corpus: x}", "Did you mean 'retrieval'?"),
        ("corpus: x", "Did you mean 'retrieval.corpus'?"),
        ("topics: topics.tsv", "'topics' must be a block of keys: topics.path"),
        ("passage: {scoring_budget: lots}", "passage.scoring_budget is 'lots'"),
        ("passage: {chunk_overlap_characters: 5000}", "must be less than"),
        ("experiment: {id: ../up}", "experiment.id is '../up'"),
        ("experiment: {id: a-name-of-over-twenty-characters}", "shorter submission.run_id"),
        ("generation: {model: gpt}", "generation.model has no endpoint"),
        ("planning: {strategy: llm}", "needs planning.model"),
        ("generation: {helper: {modle: x}}", "Did you mean 'generation.helper.model'?"),
        ("passage: {}\npassage: {}", "line 2: not valid YAML: 'passage' is set twice"),
        ("passage:\n\tmodel: x", "line 2: not valid YAML"),
    ],
)
def test_faults_are_named(text, message):
    Path("run.yaml").write_text(text)
    with pytest.raises(InputError, match=f"run.yaml.*{re.escape(message)}"):
        load_config("run.yaml")


def test_text_that_yaml_would_take_for_something_else_stays_text():
    Path("run.yaml").write_text("experiment: {id: 007}\nsubmission: {team_id: no}\npassage:\n")
    overrides = ["submission.run_desc=try: #2", "submission.orderings=[combo,breadth]"]
    config = load_config("run.yaml", parse_assignments(overrides))
    assert (config.submission.team_id, config.submission.run_desc) == ("no", "try: #2")
    assert config.run_ids == {"combo": "007", "breadth": "007-b"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_example_configs_load(path):
    config = load_config(path)
    assert (
        config.inputs.handoff_manifest
        or config.retrieval.index
        or (ROOT / config.retrieval.corpus).exists()
    )
    assert config.execution.max_cost_usd or not config.chat_models

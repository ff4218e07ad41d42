import re
from pathlib import Path

import pytest

from trec_rag.core.config_file import _keys, load_config, parse_assignments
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
def test_example_configs_name_real_files(path):
    config = load_config(path)
    assert (ROOT / config.topics.path).is_file()
    assert (ROOT / config.retrieval.corpus).exists()


def test_the_manual_lists_every_key():
    listed = re.findall(r"^\| `(\w+\.\w+)`", (ROOT / "docs/configuration.md").read_text(), re.M)
    assert listed == [key for key in _keys() if "." in key]

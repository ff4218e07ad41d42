import csv
import datetime
import shutil
from pathlib import Path

import pyarrow
import pytest

from trec_rag.claims import parquet as claims_file
from trec_rag.claims.config import ClaimsConfig, load_claims_config
from trec_rag.core.config.loading import all_keys

ROOT = Path(__file__).parents[3]
TWO = {"a": "Tides rise.", "b": "Bread rises."}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"claim_id": ["a", " "]}, "row 2: the id is empty"),
        ({"claim_id": ["a", "a"]}, "row 2: the id 'a' is also that of row 1"),
        ({"claim_id": [1, 2]}, "'claim_id' must hold strings"),
        ({"claim_text": ["x", None]}, "row 2 ('b'): the text is empty"),
        ({"claim_text": ["x", "y" * 100_001]}, "row 2 ('b'): it is over 100,000"),
        ({"claim_text": None}, "Set parquet_contract.text_column"),
        ({"embedding": [[1.0], [float("nan")]]}, "row 2 ('b'): the vector has a value"),
        ({"embedding": [[1.0], [None]]}, "row 2 ('b'): the vector has a value"),
        ({"embedding": [[1.0], [1.0, 2.0]]}, "row 2 ('b'): the vector's length"),
        ({"embedding": [[1.0], None]}, "row 2 ('b'): the vector is missing"),
        ({"embedding": [[1.0], [0.0]]}, "row 2 ('b'): the vector is all zeros"),
        ({"embedding": [[1], [2]]}, "lists of float32 or float64"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_indexed(victus, write_claims, columns, message):
    write_claims(TWO, **columns)
    for kind in ("sparse", "qdrant"):
        assert message in victus("index", kind, code=2).err
    assert "index sparse" in victus("query", "sparse", "tides", code=2).err
    assert "index qdrant" in victus("query", "dense", "tides", code=2).err


def test_a_file_that_is_missing_or_not_parquet_is_refused(victus):
    assert "--claims" in victus("index", "sparse", code=2).err
    Path("a.csv").write_text("claim_id,claim_text\n")
    assert "as Parquet" in victus("index", "qdrant", "--claims", "a.csv", code=2).err


def test_columns_are_named_in_the_default_config_and_flags_override_it(victus, write_claims):
    about = {"paper_id": 7, "source_locator": "p. 3", "day": datetime.date(2020, 1, 2)}
    about["p"] = float("nan")
    key = pyarrow.array(["a"], pyarrow.large_string())
    write_claims({}, "my.parquet", claim_id=None, claim_text=None, key=key, t=["Tides."], m=[about])
    Path("config").mkdir()
    Path("config/default.yaml").write_text(
        "paths: {claims: other.parquet}\n"
        "parquet_contract: {id_column: key, text_column: t, metadata_column: m}"
    )
    mine = ("--claims", "my.parquet")
    victus("index", "sparse", *mine)
    (result,) = victus("query", "sparse", "tide", "--json", *mine).json()["results"]
    assert (result["paper_id"], result["source_locator"], result["source_path"]) == (
        "7",
        "p. 3",
        "",
    )
    assert result["metadata"] == about | {"day": "2020-01-02", "p": None}
    wrong = ("--set", "parquet_contract.metadata_column=t")
    assert "must hold a struct" in victus("index", "sparse", *mine, *wrong, code=2).err


def test_the_checkouts_default_config_is_read_unless_there_is_ones_own(victus, write_claims, found):
    shutil.copytree(Path(__file__).parents[3] / "configs", "configs")
    shipped = Path("configs/claims/default.yaml")
    shipped.write_text(shipped.read_text().replace("artifacts: artifacts", "artifacts: edited"))
    write_claims(path="my.parquet")
    victus("index", "sparse", "--claims", "my.parquet")
    assert Path("edited").is_dir() and found("sparse", "aspirin") == ["heart:1"]
    # The checkout's generation file names OpenAI, and nobody has asked for that.
    assert load_claims_config(beir=True).api_base is None
    Path("config").mkdir()
    Path("config/default.yaml").write_text("paths: {artifacts: own}")
    victus("index", "sparse", "--claims", "my.parquet")
    assert Path("own").is_dir()


def test_a_paper_is_named_by_the_id_or_else_the_source_file(victus, write_claims):
    write_claims({"10.1/x:3": "Tides.", "c2": "Tides."}, source_file=["a.pdf", "C:\\in\\b.pdf"])
    victus("index", "sparse")
    results = victus("query", "sparse", "tides", "--json").json()["results"]
    assert [result["paper_id"] for result in results] == ["10.1/x", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("qdrant: here", "'qdrant' must be a block of keys"),
        ("dense: {modle: x}", "Did you mean 'dense.model'?"),
        ("total_queries: 10", "must add up to total_queries (10)"),
        ("qdrant: {url: 'http://me:secret@localhost'}", "qdrant.url: leave credentials"),
    ],
)
def test_a_bad_config_names_its_key(victus, text, message):
    Path("c.yaml").write_text(text)
    said = victus("index", "sparse", "--config", "c.yaml", code=2).err
    assert message in said and "secret" not in said


def test_the_examples_load_and_the_manual_lists_every_key():
    examples = {p.stem: load_claims_config(p) for p in (ROOT / "configs/claims").glob("*.yaml")}
    assert examples["default"].model_dump() == ClaimsConfig().model_dump()
    assert examples["beir_generation"].writer.key_name == "OPENAI_API_KEY"
    manual = (ROOT / "docs/claims.md").read_text(encoding="utf-8")
    keys = [key for key in all_keys(ClaimsConfig) if not key.startswith("telemetry.")]
    assert [key for key in keys if f"`{key}`" not in manual and f"`{key}." not in manual] == []


def test_the_csv_keeps_formulas_accents_and_line_breaks_as_text(victus, write_claims):
    texts = {"@a": "=1+1", "b": 'Café, "two"\nlines', "c": "x" * 40_000}
    write_claims(texts, **{"=year": [-3, None, 1], "tags": [["é"], [], None]})
    assert "cut to 32,767" in victus("export", "claims-csv").err
    path = Path("artifacts/exports/claims.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    first = [rows[0][name] for name in ("claim_id", "claim_text", "'=year", "tags")]
    assert first == ["'@a", "'=1+1", "-3", '["é"]']
    assert rows[1]["claim_text"] == texts["b"] and len(rows[2]["claim_text"]) == 32_767
    assert "ends in .csv" in victus("export", "claims-csv", "-o", "data/claims.parquet", code=2).err


def test_the_csv_replaces_only_an_earlier_export(victus, write_claims):
    write_claims({"a": "Tides rise."})
    victus("export", "claims-csv", "-o", "claims.csv")
    victus("export", "claims-csv", "-o", "claims.csv")
    Path("budget.csv").write_text("item,cost\n")
    assert "did not write it" in victus("export", "claims-csv", "-o", "budget.csv", code=2).err
    assert Path("budget.csv").read_text() == "item,cost\n"


@pytest.mark.parametrize("kind", ["sparse", "qdrant"])
def test_claims_that_are_saved_while_they_are_read_are_not_indexed(
    victus, write_claims, monkeypatch, kind
):
    def save_then_read(*arguments, real=claims_file.batches):
        write_claims({"a": "Take 500 mg."}, "data/new.parquet")
        Path("data/new.parquet").replace("data/claims.parquet")
        return real(*arguments)

    write_claims({"a": "Take 5 mg."})
    monkeypatch.setattr(claims_file, "batches", save_then_read)
    assert "changed while it was being read" in victus("index", kind, code=2).err
    assert not list(Path().rglob("claims-index.json"))


def test_the_cache_forgets_the_embeddings_of_claims(victus, write_claims, machine, cli):
    machine("own")
    write_claims()
    victus("index", "qdrant")
    removed = cli("cache", "forget", "data/claims.parquet", "--json").json()["removed"]
    assert removed["embeddings"] == 5

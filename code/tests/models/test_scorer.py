import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling

from trec_rag.core.config.schema import PassageConfig
from trec_rag.core.errors import InputError
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.models import hub
from trec_rag.models.engines.bert import PlainEncoder
from trec_rag.models.engines.pytorch import load_scorer
from trec_rag.models.engines.runtime import cpu_precisions
from trec_rag.models.scorer import CachedScorer, fit_window, pin_scorer

QUERY = "How do cool roofs work?"
ANSWER = "Cool roofs work by reflecting sunlight."
FILLER = "The committee met on Tuesday and adjourned. "


def scorer(**settings):
    config, cache = PassageConfig(device="cpu", **settings), Cache(cache_root())
    return CachedScorer(pin_scorer(config, cache), config, cache)


def reference(model, pairs, **options):
    return CrossEncoder(str(model), device="cpu", **options).predict(
        pairs, activation_fn=torch.nn.Identity()
    )


@pytest.fixture(scope="module")
def pairs(sample):
    texts = [path.read_text() for path in sorted(sample.glob("corpus/*.md"))]
    return [(QUERY, text[: 60 * n]) for n, text in enumerate(texts, 1)] + [(QUERY, FILLER * 90)]


@pytest.fixture(scope="module")
def expected(pairs):
    return reference(hub.SCORER.name, pairs, revision=hub.SCORER.revision)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.2), ("int8", 0.4)])
def test_logits_are_the_models(pairs, expected, precision, tolerance):
    if precision == "bf16" and precision not in cpu_precisions():
        pytest.skip("this processor has no bf16")
    assert scorer(precision=precision, overflow="truncate").score(pairs) == pytest.approx(
        expected, abs=tolerance
    )


def test_the_plain_path_is_the_model(pairs, expected):
    plain = PlainEncoder(hub.download(hub.SCORER, for_conversion=True), "scoring")
    assert plain.score(pairs[-4:]) == pytest.approx(expected[-4:], abs=1e-3)


def test_a_score_does_not_depend_on_its_batch(pairs):
    engine = scorer().engine()
    assert engine.score(pairs).tolist() == [engine.score([pair])[0] for pair in pairs]


def test_precisions_do_not_share_cache_entries():
    assert scorer(precision="fp32").score([(QUERY, ANSWER)]) != scorer(precision="int8").score(
        [(QUERY, ANSWER)]
    )


def test_the_end_of_a_long_passage_is_seen():
    pair = [(QUERY, FILLER * 90 + ANSWER)]
    assert scorer().score(pair)[0] > scorer(overflow="truncate").score(pair)[0] + 5


@pytest.mark.parametrize(
    "passage", [ANSWER, " ".join(map(str, range(900))), "潮汐" * 500, ""], ids=range(4)
)
def test_a_long_narrative_does_not_crowd_out_the_passage(passage):
    engine = scorer().engine()
    (parts,) = fit_window([(FILLER * 200, passage)], engine)
    assert all(len(engine.tokens.tokenizer.encode(*part)) <= engine.window for part in parts)
    assert passage.startswith(parts[0][1])
    assert passage.endswith(parts[-1][1])
    assert sum(len(text) for _, text in parts) >= len(passage)


def test_torch_batches_as_on_a_gpu_give_the_same_logits(pairs, expected):
    engine = load_scorer(hub.SCORER, "fp32", "cpu")
    engine.batch_tokens = 600
    assert engine.score(pairs) == pytest.approx(expected, abs=1e-3)


def save_random_model(kind, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        hub.SCORER.name, revision=hub.SCORER.revision
    )
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), pad_token_id=0, initializer_range=0.3, **sizes, **settings
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    return "model"


@pytest.mark.parametrize(
    ("kind", "engine"), [("xlm-roberta", "CpuEncoder"), ("electra", "TorchScorer")]
)
def test_other_models_from_a_folder(pairs, kind, engine):
    folder = save_random_model(kind, num_labels=1)
    ours = scorer(model=folder, precision="fp32")
    assert ours.score(pairs[:4]) == pytest.approx(reference(folder, pairs[:4]), abs=1e-3)
    assert type(ours.engine()).__name__ == engine
    save_random_model(kind, num_labels=1)
    assert scorer(model=folder, precision="fp32").identity != ours.identity


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.1)])
def test_a_reranker_made_of_modules_is_scored(pairs, precision, tolerance):
    torch.manual_seed(0)
    last = {"activation_function": torch.nn.Identity(), "module_output_name": "scores"}
    body = Transformer(save_random_model("bert"), transformer_task="feature-extraction")
    modules = [body, Pooling(32, "cls"), Dense(32, 32), LayerNorm(32), Dense(32, 1, **last)]
    CrossEncoder(modules=modules, device="cpu").save("modules")
    ours = scorer(model="modules", precision=precision)
    assert ours.score(pairs[:4]) == pytest.approx(reference("modules", pairs[:4]), abs=tolerance)


def test_an_embedding_model_is_refused():
    SentenceTransformer(save_random_model("bert"), device="cpu").save("embedder")
    with pytest.raises(InputError, match="no scoring head"):
        scorer(model="embedder").score([(QUERY, ANSWER)])


def test_a_model_that_is_no_reranker_is_refused():
    with pytest.raises(InputError, match="gives 3 scores"):
        scorer(model=save_random_model("bert", num_labels=3)).score([(QUERY, ANSWER)])


def test_embeddings_are_the_models(embedder, pairs):
    texts = [text for _, text in pairs[:8]]
    theirs = SentenceTransformer(
        hub.EMBEDDER.name, revision=hub.EMBEDDER.revision, device="cpu"
    ).encode(texts)
    assert np.sum(embedder.embed(texts) * theirs, axis=1).min() > 0.995


def test_score_command_keeps_rows_and_their_order(cli):
    rows = [
        {"ID": n, "query": QUERY, "passage": text}
        for n, text in enumerate([FILLER, ANSWER, FILLER])
    ]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    scored = [json.loads(line) for line in cli("score", "pairs.jsonl").out.splitlines()]
    low, high, again = (row.pop("score") for row in scored)
    assert scored == rows
    assert low == again < 0
    assert high > 1

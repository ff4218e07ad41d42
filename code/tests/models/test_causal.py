import shutil
from pathlib import Path

import pytest
import torch
import transformers
from causal_model import CLOSING, OPENING, TASK, save_causal_reranker
from sentence_transformers import CrossEncoder

from trec_rag.core.config.schema import PassageConfig
from trec_rag.core.storage.cache import Cache, cache_root
from trec_rag.models import hub
from trec_rag.models.engines.pytorch import CausalScorer, load_scorer
from trec_rag.models.scorer import CachedScorer, pin_scorer


@pytest.fixture(scope="module", params=["qwen2", "qwen3"])
def reranker(request, tmp_path_factory, sample):
    texts = [path.read_text() for path in sorted(sample.glob("corpus/*.md"))]
    folder = save_causal_reranker(tmp_path_factory.mktemp("causal"), texts, request.param)
    pairs = [
        (["Why?", "How do roofs work?"][n % 2], text[: 90 * n] + ".")
        for n, text in enumerate(texts[:7])
    ]
    pairs.append(("Why?", " ".join(texts[:5])))
    return folder, pairs, by_the_published_method(folder, pairs)


def by_the_published_method(folder, pairs):
    """As mxbai-rerank scores: each piece is tokenized apart, and the whole model is run."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def ids(*pieces):
        return [id for piece in pieces for id in tokenizer.encode(piece, add_special_tokens=False)]

    scores, end = [], ids("\n", TASK, CLOSING)
    for query, passage in pairs:
        body = ids(OPENING, f"query: {query}", "\n", f"document: {passage}")[: 512 - len(end)]
        logits = model(torch.tensor([body + end])).logits[0, -1]
        scores.append((logits[ids("1")] - logits[ids("0")]).item())
    return scores


@pytest.fixture
def engine(reranker):
    return load_scorer(hub.resolve(reranker[0], None, Cache(cache_root())), "fp32", "cpu")


@pytest.mark.parametrize("batch_tokens", [0, 600])
def test_scores_alone_and_packed_are_the_models_even_when_the_passage_is_cut(
    reranker, engine, batch_tokens
):
    _, pairs, expected = reranker
    engine.batch_tokens = batch_tokens
    assert isinstance(engine, CausalScorer)
    assert max(expected) - min(expected) > 1
    assert engine.score(pairs) == pytest.approx(expected, abs=1e-3)


def test_the_batch_is_halved_when_memory_runs_out(reranker, engine, monkeypatch):
    _, pairs, expected = reranker
    forward, engine.batch_tokens = engine._forward, 4096

    def cramped(sequences, past, start, width):
        if width > 1024:
            raise torch.OutOfMemoryError
        return forward(sequences, past, start, width)

    monkeypatch.setattr(engine, "_forward", cramped)
    assert engine.score(pairs) == pytest.approx(expected, abs=1e-3)
    assert engine.batch_tokens == 1024


def test_bf16_stays_close(reranker):
    folder, pairs, expected = reranker
    engine = load_scorer(hub.resolve(folder, None, Cache(cache_root())), "bf16", "cpu")
    assert engine.score(pairs) == pytest.approx(expected, abs=0.1 * (max(expected) - min(expected)))


def scorer(folder, precision):
    settings, cache = (
        PassageConfig(model=folder, device="cpu", precision=precision),
        Cache(cache_root()),
    )
    return CachedScorer(pin_scorer(settings, cache), settings, cache)


def copy_with_template(reranker, template):
    path = shutil.copytree(reranker[0], Path("model")) / "chat_template.jinja"
    path.write_text(template) if template else path.unlink()
    return "model"


def test_the_packed_path_passes_its_proof(reranker):
    assert isinstance(scorer(reranker[0], "fp32").engine(), CausalScorer)


def test_a_template_that_the_packed_path_misreads_is_scored_by_cross_encoder(reranker):
    passage_first = "{{ messages[1]['content'] }} is for {{ messages[0]['content'] }} so"
    folder, pairs = copy_with_template(reranker, passage_first), reranker[1][:4]
    expected = CrossEncoder(folder, device="cpu").predict(pairs, activation_fn=torch.nn.Identity())
    assert scorer(folder, "fp32").score(pairs) == pytest.approx(expected, abs=1e-3)


def test_half_precision_that_overflows_gives_way_to_fp32(reranker):
    folder = shutil.copytree(reranker[0], "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(reranker[0])
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    model.save_pretrained(folder)
    ours, pairs = scorer(folder, "fp16"), reranker[1][:4]
    assert ours.identity["passage.precision"] == "fp32"
    assert ours.score(pairs) == pytest.approx(by_the_published_method(folder, pairs), abs=1e-2)


ANY_ROLE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
USER_ONLY = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %} Answer:"
PAIR_ROLES = (
    "{% for m in messages if m.role in ('query', 'document') %}{{ m.content }} {% endfor %}So:"
)


@pytest.mark.parametrize(
    ("template", "with_modules", "code"),
    [
        ("", False, 2),
        (ANY_ROLE, False, 2),
        (USER_ONLY, False, 2),
        (USER_ONLY, True, 2),
        (PAIR_ROLES, False, 0),
    ],
    ids=["bare", "any role", "chat", "chat with modules", "reranker"],
)
def test_a_language_model_needs_a_rerankers_prompt(cli, reranker, template, with_modules, code):
    folder = copy_with_template(reranker, template)
    if not with_modules:
        Path(folder, "modules.json").unlink()
        Path(folder, "sentence_bert_config.json").unlink()
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens(["yes", "no"])
        tokenizer.save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(reranker[0])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.save_pretrained(folder)
    Path("pairs.jsonl").write_text('{"query": "Why?", "passage": "Because."}')
    said = cli("score", "pairs.jsonl", "--set", f"passage.model={folder}", code=code)
    assert ("'model' is not a reranker" in said.err) == (code == 2)

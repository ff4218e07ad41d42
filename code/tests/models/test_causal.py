import pytest
import torch
import transformers
from causal_model import CLOSING, OPENING, TASK, save_causal_reranker

from trec_rag.core.cache import Cache, cache_root
from trec_rag.models import hub
from trec_rag.models.causal import CausalScorer
from trec_rag.models.torch_engine import load_scorer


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

"""A causal reranker with random weights, laid out as mxbai-rerank-base-v2 is."""

import torch
import transformers
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

OPENING = "<|im_start|>system\nYou judge search results.<|im_end|>\n<|im_start|>user\n"
TASK = "Say whether the document answers the query, with 0 for no and 1 for yes.\nRelevance:"
CLOSING = "<|im_end|>\n<|im_start|>assistant\n"
TINY = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}


def save_causal_reranker(
    folder, texts, kind="qwen2", task=TASK, dtype=torch.float32, window=512, **shape
):
    tokenizer = Tokenizer(models.BPE())
    # As in Qwen's, a full stop merges with the line break after it.
    words = Regex(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(words, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*texts, OPENING + task + CLOSING], trainer)
    fast = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=special[0], model_max_length=window
    )
    said = "query: {{ messages[0]['content'] }}\ndocument: {{ messages[1]['content'] }}{{ '\\n' }}"
    fast.chat_template = OPENING + said + task + CLOSING + "{{ '' }}"
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{"vocab_size": len(fast)} | (shape or TINY))
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    fast.save_pretrained(folder)
    head = LogitScore(tokenizer.token_to_id("1"), tokenizer.token_to_id("0"))
    CrossEncoder(
        modules=[Transformer(str(folder), transformer_task="text-generation"), head], device="cpu"
    ).save(str(folder))
    return str(folder)

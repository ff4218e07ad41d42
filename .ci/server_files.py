"""Writes what the live tests' servers serve into a folder: model.gguf and corpus/docs.jsonl."""

import json
import sys
from itertools import combinations
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = [
    "Documents are indexed automatically by splitting their text into words and counting them.",
    "Automatic indexing drops common words and reduces the others to their stems.",
    "A word that occurs in few documents gets a high weight in the index.",
    "Automatic indexing works about as well as indexing by hand in most experiments.",
    "An automatic index works badly when a query and a document use different words.",
    "The relevance of retrieved information is evaluated by people who read the documents.",
    "Precision is the share of the retrieved documents that are relevant.",
    "Recall is the share of the relevant documents that are retrieved.",
]


def write_corpus(path: Path) -> None:
    texts = map(" ".join, combinations(SENTENCES, 3))
    rows = [json.dumps({"id": f"d{n}", "contents": text}) for n, text in enumerate(texts)]
    path.parent.mkdir()
    path.write_text("\n".join(rows))


def write_model(path: Path) -> None:
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    config, tokenizer = model.config, AutoTokenizer.from_pretrained(folder)

    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(file)
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    added = tokenizer.added_tokens_decoder
    file.add_token_types([control if id in added else normal for id in range(config.vocab_size)])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            # Transformers rotates a head's first half against its second; llama.cpp, neighbours.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        own_name = names.get_name(name, try_suffixes=[".weight"])
        file.add_tensor(own_name, gguf.quantize(weights, kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1], "corpus/docs.jsonl"))
    write_model(Path(sys.argv[1], "model.gguf"))

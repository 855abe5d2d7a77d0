"""Writes tiny repos that vLLM can load, with random weights, under the folder in argv[1]."""

import base64
import itertools
import json
import sys
from pathlib import Path

import numpy
import pyarrow.parquet
import safetensors.numpy
import tokenizers

# `vllm bench latency` draws its tokens from the first 10,000.
VOCABULARY, WIDTH, HEADS, INNER = 10240, 64, 2, 128

# Each tensor's name in the Hugging Face layout and in Mistral's, and its shape.
TENSORS = [
    ("model.embed_tokens", "tok_embeddings", (VOCABULARY, WIDTH)),
    ("model.norm", "norm", (WIDTH,)),
    ("model.layers.0.input_layernorm", "layers.0.attention_norm", (WIDTH,)),
    ("model.layers.0.post_attention_layernorm", "layers.0.ffn_norm", (WIDTH,)),
    *((f"model.layers.0.self_attn.{part}_proj", f"layers.0.attention.w{part}", (WIDTH, WIDTH)) for part in "qkvo"),
    ("model.layers.0.mlp.gate_proj", "layers.0.feed_forward.w1", (INNER, WIDTH)),
    ("model.layers.0.mlp.down_proj", "layers.0.feed_forward.w2", (WIDTH, INNER)),
    ("model.layers.0.mlp.up_proj", "layers.0.feed_forward.w3", (INNER, WIDTH)),
    ("lm_head", "output", (VOCABULARY, WIDTH)),
]
random = numpy.random.default_rng(1)


def weights(shapes):
    return safetensors.numpy.save({f"{name}.weight": random.normal(0, 0.02, shape).astype("float32") for name, shape in shapes})


def tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces = itertools.chain(["<s>", "</s>"], alphabet, map("".join, itertools.product(alphabet, repeat=2)))
    built = tokenizers.Tokenizer(tokenizers.models.BPE(dict(zip(pieces, range(VOCABULARY))), []))
    built.pre_tokenizer, built.decoder = tokenizers.pre_tokenizers.ByteLevel(), tokenizers.decoders.ByteLevel()
    return {
        "tokenizer.json": built.to_str().encode(),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"},
        "chat_template.jinja": b"{% for m in messages %}{{ m.content }}{% endfor %}",
    }


def hugging_face(family, shards=1):
    files = tokenizer()
    files["config.json"] = {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 128,
        "sliding_window": None,
    }  # with no dtype, which vLLM then reads from the safetensors headers
    shapes = [(name, shape) for name, _, shape in TENSORS]
    if shards == 1:
        return files | {"model.safetensors": weights(shapes)}
    index = {}
    for shard in range(shards):
        path = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        files[path] = weights(shapes[shard::shards])
        index |= {f"{name}.weight": path for name, _ in shapes[shard::shards]}
    return files | {"model.safetensors.index.json": {"metadata": {}, "weight_map": index}}


def mistral():
    special = 100
    pieces = itertools.chain(itertools.product(range(256)), itertools.product(range(256), repeat=2))
    vocabulary = [
        {"rank": rank, "token_bytes": base64.b64encode(bytes(piece)).decode(), "token_str": None}
        for rank, piece in zip(range(VOCABULARY - special), pieces)
    ]
    return {
        "params.json": {
            "dim": WIDTH,
            "n_layers": 1,
            "head_dim": WIDTH // HEADS,
            "hidden_dim": INNER,
            "n_heads": HEADS,
            "n_kv_heads": HEADS,
            "norm_eps": 1e-5,
            "vocab_size": VOCABULARY,
            "rope_theta": 1e6,
            "max_position_embeddings": 128,
        },
        "tekken.json": {
            "config": {
                "pattern": r"\s+|\S+",
                "num_vocab_tokens": len(vocabulary),
                "default_vocab_size": VOCABULARY,
                "default_num_special_tokens": special,
                "version": "v3",
            },
            "vocab": vocabulary,
        },
        "consolidated.safetensors": weights((name, shape) for _, name, shape in TENSORS),
    }


def adapter():
    layer = "base_model.model.model.layers.0.self_attn.q_proj"
    return {
        "adapter_config.json": {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["q_proj"]},
        "adapter_model.safetensors": weights([(f"{layer}.lora_A", (8, WIDTH)), (f"{layer}.lora_B", (WIDTH, 8))]),
    }


def questions():
    files, splits = {}, ["train", "test"]
    for split in splits:
        table = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(pyarrow.table({"question": [f"{split} {n}?" for n in range(4)]}), table)
        files[f"main/{split}-00000-of-00001.parquet"] = table.getvalue().to_pybytes()
    card = {"configs": [{"config_name": "main", "data_files": [{"split": split, "path": f"main/{split}-*"} for split in splits]}]}
    return files | {"README.md": f"---\n{json.dumps(card)}\n---\n".encode()}


other_copy = {"original/model.safetensors": weights([("other", (4,))]), "pytorch_model.bin": b"never loaded"}
documents = {"assets/paper.pdf": b"%PDF", "assets/logo.svg": b"<svg/>", "assets/notes.gz": b"gz", "assets/photo.png": b"png"}

for repo, files in {
    "Acme/Gated-Shards": hugging_face("Llama", shards=3) | other_copy | documents,
    "Acme/Adapter": adapter(),
    "Acme/Dummy": hugging_face("Llama", shards=2) | documents,
    "Acme/Words": tokenizer(),
    "Acme/Draft": hugging_face("Llama"),
    "Acme/Native": mistral(),
    "Acme/Two-Layouts": mistral() | hugging_face("Mistral", shards=2),
    "datasets/openai/gsm8k": questions(),  # `vllm bench` reads only datasets that it knows by name
}.items():
    for name, content in files.items():
        path = Path(sys.argv[1], repo.replace("/", "--"), name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())

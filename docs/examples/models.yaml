repos:
  - sentence-transformers/all-MiniLM-L6-v2
  - repo: Qwen/Qwen3-0.6B
    load_format: auto
  - repo: openai-community/gpt2
    revision: main
    include: ["*.json", "*.txt"]
    exclude: ["onnx/"]
  - repo: datasets/openai/gsm8k
    subset: main
    split: test

"""Loads a sentence encoder's weights with transformers, and checks that they work."""

import sys

import torch
from transformers import AutoModel, AutoTokenizer


def main(repo: str) -> None:
    model, loading = AutoModel.from_pretrained(repo, output_loading_info=True)
    if loading["missing_keys"]:
        sys.exit(f"weights are missing: {loading['missing_keys']}")
    tokenizer = AutoTokenizer.from_pretrained(repo)
    sentences = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose again."]
    with torch.no_grad():
        cat, kitten, rates = (model(**tokenizer(s, return_tensors="pt")).last_hidden_state.mean(1) for s in sentences)
    near, far = torch.cosine_similarity(cat, kitten).item(), torch.cosine_similarity(cat, rates).item()
    print(f"similarity: {near:.2f} for a paraphrase, {far:.2f} for another subject")
    if near < far + 0.3:
        sys.exit("these are not the embeddings of a trained encoder")


if __name__ == "__main__":
    main(sys.argv[1])

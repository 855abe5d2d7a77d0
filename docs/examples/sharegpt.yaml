# vLLM's benchmark script downloads ShareGPT with wget, past any cache, unless
# the file is already in benchmarks/. Run this in the vLLM checkout:
#   hfcache prefetch --from sharegpt.yaml
repos:
  - repo: datasets/anon8231489123/ShareGPT_Vicuna_unfiltered
    files: [ShareGPT_V3_unfiltered_cleaned_split.json]
    dest: benchmarks/ShareGPT_V3_unfiltered_cleaned_split.json

# Copy to .github/workflows/. The GPU runners have hfcache on their PATH and a
# cache on Docker's bridge (see compose.yaml or the systemd unit). The variable
# HFCACHE_REPOSITORY names your copy of hfcache's source, as owner/name.
name: Benchmark
on:
  workflow_dispatch:
    inputs:
      runners:
        description: Runners, separated by commas
        default: h100
      models:
        description: Models, separated by commas; empty for all
permissions:
  contents: read
env:
  CONFIGS: benchmarks
  CACHE: http://172.17.0.1:8484

jobs:
  # A mistyped id or a gated model without access fails here, before any GPU is taken.
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.benchmark_matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.HFCACHE_REPOSITORY }}
          path: .hfcache
      - uses: actions/setup-go@v5
        with:
          go-version-file: .hfcache/go.mod
          cache-dependency-path: .hfcache/go.sum
      - name: Install hfcache
        run: make -C .hfcache install
      - id: plan
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          RUNNERS: ${{ inputs.runners }}
          MODELS: ${{ inputs.models }}
        run: |
          hfcache matrix --benchmark-configs-dir "$CONFIGS" --runners "$RUNNERS" --models "$MODELS"
          hfcache prefetch --dry-run --benchmark-configs-dir "$CONFIGS" --runners "$RUNNERS" --models "$MODELS"

  benchmark:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJson(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runner }}
    env:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
      JOB_ID: gh-${{ github.run_id }}-${{ github.run_attempt }}-${{ strategy.job-index }}
    steps:
      - uses: actions/checkout@v4
      - id: cache
        uses: ./.github/actions/hfcache
        with:
          endpoint: ${{ env.CACHE }}
          job: ${{ env.JOB_ID }}
          benchmark-configs-dir: ${{ env.CONFIGS }}
          runners: ${{ matrix.runner }}
          models: ${{ matrix.models }}
      - name: Benchmark
        env:
          MODEL: ${{ matrix.models }}
        # -e passes HF_ENDPOINT only if the step above set it.
        run: docker run --rm --gpus all --ipc host -e HF_ENDPOINT -e HF_TOKEN --entrypoint vllm vllm/vllm-openai:latest bench latency --model "$MODEL"
      - name: Report what the cache did
        if: always() && steps.cache.outputs.endpoint != ''
        continue-on-error: true
        run: hfcache report --endpoint "$CACHE" --job "$JOB_ID" --markdown >> "$GITHUB_STEP_SUMMARY"

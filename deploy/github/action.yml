# Copy to .github/actions/hfcache/action.yml. Needs hfcache on the runner's PATH.
name: hfcache
description: Warm a running cache for this job and set HF_ENDPOINT, or warn and leave the job to the Hub.
inputs:
  endpoint:
    description: The cache, at an address that the job's containers reach too.
    required: true
  job:
    description: An id that no other job has, of letters, digits, dots, underscores and hyphens.
    required: true
  benchmark-configs-dir:
    description: Benchmark configs to prefetch for.
  runners:
    description: With the configs, the runners to prefetch for, separated by commas.
  models:
    description: With the configs, the models to prefetch for, separated by commas.
  list:
    description: A file of repos to prefetch, as for `hfcache prefetch --from`.
outputs:
  endpoint:
    description: The value given to HF_ENDPOINT, or empty when the cache does not answer.
    value: ${{ steps.warm.outputs.scope }}
runs:
  using: composite
  steps:
    - id: warm
      shell: bash
      env:
        CACHE: ${{ inputs.endpoint }}
        JOB_ID: ${{ inputs.job }}
        CONFIGS: ${{ inputs.benchmark-configs-dir }}
        RUNNERS: ${{ inputs.runners }}
        MODELS: ${{ inputs.models }}
        LIST: ${{ inputs.list }}
      run: |
        if [[ ! $JOB_ID =~ ^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$ ]]; then
          echo "::error::The job input takes up to 128 letters, digits, dots, underscores and hyphens"
          exit 2
        fi
        needs=()
        [[ -z $CONFIGS ]] || needs+=(--benchmark-configs-dir "$CONFIGS" --runners "$RUNNERS" --models "$MODELS")
        [[ -z $LIST ]] || needs+=(--from "$LIST")
        if (( ${#needs[@]} )) && hfcache health --endpoint "$CACHE" --wait 3s; then
          hfcache prefetch --endpoint "$CACHE" --job "$JOB_ID" "${needs[@]}" ||
            echo "::warning::The prefetch is incomplete; the job downloads the rest itself"
        fi
        if hfcache health --endpoint "$CACHE" --wait 3s; then
          echo "HF_ENDPOINT=${CACHE%/}/-/jobs/$JOB_ID" >> "$GITHUB_ENV"
          echo "scope=${CACHE%/}/-/jobs/$JOB_ID" >> "$GITHUB_OUTPUT"
        else
          echo "::warning::hfcache does not answer; downloading from the Hub"
        fi

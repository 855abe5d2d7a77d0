# A CPU step warms a cache that all agents reach, then the GPU step starts.
# The CPU agents have hfcache on their PATH; all agents have HF_TOKEN in their environment.
env:
  CACHE: http://YOUR_CACHE_HOST:8484
  JOB_ID: bk-${BUILDKITE_BUILD_ID}
  MODEL: Qwen/Qwen3-8B

steps:
  - key: prefetch
    label: Prefetch
    agents: {queue: cpu}
    # A live cache that cannot get the model fails the build here, before any GPU is taken.
    command: |
      answers() { hfcache health --endpoint "$$CACHE" --wait 3s; }
      if answers && hfcache prefetch --endpoint "$$CACHE" --job "$$JOB_ID" --load-format auto "$$MODEL"; then exit 0; fi
      if answers; then exit 1; fi
      buildkite-agent annotate --context hfcache --style warning "hfcache does not answer; nothing was prefetched"

  - key: benchmark
    label: Benchmark
    depends_on: prefetch
    agents: {queue: gpu}
    command: |
      if curl -fsS -m 5 -o /dev/null "$$CACHE/readyz"; then
        export HF_ENDPOINT="$$CACHE/-/jobs/$$JOB_ID"
      else
        echo "warning: hfcache does not answer; downloading from the Hub" >&2
      fi
      vllm bench latency --model "$$MODEL"
    plugins:
      - docker#v5.12.0:
          image: vllm/vllm-openai:latest
          entrypoint: ""
          shell: [/bin/sh, -e, -c]
          gpus: all
          ipc: host
          environment: [CACHE, JOB_ID, MODEL, HF_TOKEN]

  - key: report
    label: Cache report
    depends_on: benchmark
    allow_dependency_failure: true
    soft_fail: true
    agents: {queue: cpu}
    command: |
      report=$$(hfcache report --endpoint "$$CACHE" --job "$$JOB_ID" --markdown)
      printf '%s\n' "$$report" | buildkite-agent annotate --context hfcache --style info

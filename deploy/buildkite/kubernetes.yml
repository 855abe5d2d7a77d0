# For Buildkite's Agent Stack for Kubernetes: a sidecar on a directory that the
# node's pods share. ../kubernetes/sidecar.yaml explains each container.
steps:
  - key: benchmark
    label: Benchmark
    agents: {queue: kubernetes}
    command: |
      if read -r cache </run/hfcache/endpoint && curl -fsS -m 5 -o /dev/null "$$cache/readyz"; then
        export HF_ENDPOINT="$$cache/-/jobs/$$JOB_ID"
      else
        echo "warning: hfcache does not answer; downloading from the Hub" >&2
      fi
      vllm bench latency --model "$$MODEL"
    plugins:
      - kubernetes:
          podSpecPatch:
            volumes:
              - {name: hfcache, hostPath: {path: /var/cache/hfcache, type: DirectoryOrCreate}}
              - {name: hfcache-endpoint, emptyDir: {}}
            initContainers:
              - name: hfcache-init
                image: YOUR_HFCACHE_IMAGE
                args: [init, --dir=/var/cache/hfcache, --group=65532]
                securityContext: {runAsUser: 0, runAsGroup: 65532, capabilities: {drop: [ALL]}}
                volumeMounts:
                  - &cache {name: hfcache, mountPath: /var/cache/hfcache}
              - name: hfcache
                image: YOUR_HFCACHE_IMAGE
                restartPolicy: Always
                args: [serve, --dir=/var/cache/hfcache, --max-size=50%, "--listen=127.0.0.1:0", --endpoint-file=/run/hfcache/endpoint, --drain=20s]
                startupProbe:
                  exec: {command: [hfcache, health, --endpoint-file=/run/hfcache/endpoint, --wait=3s]}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 60
                securityContext: &unprivileged {runAsUser: 65532, runAsGroup: 65532, capabilities: {drop: [ALL]}}
                volumeMounts:
                  - *cache
                  - &endpoint {name: hfcache-endpoint, mountPath: /run/hfcache}
              - name: prefetch
                image: YOUR_HFCACHE_IMAGE
                args: [prefetch, --endpoint-file=/run/hfcache/endpoint, "--job=$$(JOB_ID)", --load-format=auto, "$$(MODEL)"]
                env: &job
                  - {name: MODEL, value: Qwen/Qwen3-8B}
                  - {name: JOB_ID, value: "bk-${BUILDKITE_BUILD_ID}"}
                  - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hf-token-secret, key: token, optional: true}}}
                securityContext: *unprivileged
                volumeMounts: [*endpoint]
            containers:
              - name: container-0
                image: vllm/vllm-openai:latest
                env: *job
                resources: {limits: {nvidia.com/gpu: 1}}
                volumeMounts: [*endpoint]

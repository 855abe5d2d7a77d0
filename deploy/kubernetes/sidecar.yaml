# A GPU job with a cache of its own, on a directory that the node's pods share.
# Replace YOUR_HFCACHE_IMAGE, then: kubectl create -f sidecar.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: benchmark-
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      # hostNetwork: true works as well. Each sidecar takes a free loopback port
      # and names it in the endpoint file, so pods on one node never collide.
      enableServiceLinks: false
      automountServiceAccountToken: false
      volumes:
        - name: cache
          hostPath: {path: /var/cache/hfcache, type: DirectoryOrCreate}
        - name: endpoint
          emptyDir: {}
      initContainers:
        # The kubelet creates the hostPath for root alone. This hands it to the cache's group.
        - name: hfcache-init
          image: YOUR_HFCACHE_IMAGE
          args: [init, --dir=/var/cache/hfcache, --group=65532]
          securityContext:
            runAsUser: 0
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hfcache}

        # A native sidecar: what follows waits for its startup probe, and it stops when the job ends.
        - name: hfcache
          image: YOUR_HFCACHE_IMAGE
          restartPolicy: Always
          args:
            - serve
            - --dir=/var/cache/hfcache
            - --max-size=50%
            - --listen=127.0.0.1:0
            - --endpoint-file=/run/hfcache/endpoint
            - --drain=20s
          startupProbe:
            exec:
              command: [hfcache, health, --endpoint-file=/run/hfcache/endpoint, --wait=3s]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hfcache}
            - {name: endpoint, mountPath: /run/hfcache}

        # The GPU container starts only when the model is on the node and verified.
        - name: prefetch
          image: YOUR_HFCACHE_IMAGE
          args: [prefetch, --endpoint-file=/run/hfcache/endpoint, "--job=$(JOB_ID)", --load-format=auto, "$(MODEL)"]
          env: &job
            - {name: MODEL, value: Qwen/Qwen3-8B}
            - name: JOB_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf-token-secret, key: token, optional: true}
          securityContext: *unprivileged
          volumeMounts:
            - {name: endpoint, mountPath: /run/hfcache, readOnly: true}

      containers:
        # Mounts the endpoint and not the cache, so it reads only what its token allows.
        - name: benchmark
          image: vllm/vllm-openai:latest
          command:
            - /bin/sh
            - -ec
            - |
              if read -r cache </run/hfcache/endpoint && curl -fsS -m 5 -o /dev/null "$cache/readyz"; then
                export HF_ENDPOINT="$cache/-/jobs/$JOB_ID"
              else
                echo "warning: hfcache does not answer; downloading from the Hub" >&2
              fi
              exec vllm bench latency --model "$MODEL"
          env: *job
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: endpoint, mountPath: /run/hfcache, readOnly: true}

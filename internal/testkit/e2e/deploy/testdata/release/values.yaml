# Required: the image that you built from deploy/Dockerfile and pushed, with its tag or digest.
image: ""
imagePullSecrets: []

# Tried in order. With both tiers on, the nodes try the central cache before these.
upstreams:
  - https://huggingface.co

# s3://name/prefix, shared by every cache of the release.
bucket: ""

# An existing Secret whose keys become the caches' variables: HFCACHE_SECRET,
# AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, HFCACHE_LEND_TOKEN.
secretName: ""

# Other variables of the caches: any HFCACHE_* setting, AWS_REGION, AWS_ENDPOINT_URL, HTTPS_PROXY.
env: {}

# For a cloud role, such as eks.amazonaws.com/role-arn.
serviceAccountAnnotations: {}

# How long a stopping pod lets running downloads finish.
drainSeconds: 300

# A cache on each node, behind a Service that never leaves the caller's node.
node:
  enabled: true
  # A directory for hfcache alone: its group and mode are changed.
  hostPath: /var/cache/hfcache
  # Of the disk. Keep it low enough that the kubelet sees no disk pressure.
  maxSize: 50%
  # No memory limit by default, since it would also cap the page cache that serves hits.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# One cache for the cluster. Replicas have a volume each and share only the bucket.
central:
  enabled: false
  replicas: 1
  volumeSize: 1Ti
  storageClassName: ""
  resources:
    requests: {cpu: "2", memory: 1Gi}
  nodeSelector: {}
  tolerations: []

# Warms the central cache or, without one, a single node; and through either the bucket.
prefetch:
  # What follows `hfcache prefetch`, such as [--load-format=auto, Qwen/Qwen3-8B]. Empty for none.
  args: []
  # A cron schedule. Without one it runs at each install and upgrade.
  schedule: ""
  # An existing Secret that holds a Hub token.
  tokenSecret: {name: "", key: token}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}

# Admits only the release's own pods and these peers. Add Prometheus if it runs elsewhere.
networkPolicy:
  enabled: false
  from:
    - podSelector: {}

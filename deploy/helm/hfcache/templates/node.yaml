{{- if .Values.node.enabled }}
{{- $node := list . "node" }}
{{- $priorityClass := include "hfcache.nodePriorityClass" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hfcache.metadata" $node | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hfcache.selector" $node | nindent 6 }}
  {{- if .Values.node.updateStrategy }}
  updateStrategy: {{ toJson .Values.node.updateStrategy }}
  {{- else if include "hfcache.nodeStopsFirst" . }}
  updateStrategy:
    # On a full node, a second pod with requests would wait, or preempt a job.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}
  {{- else }}
  updateStrategy:
    # Old and new pod share the directory, so a node is never without its cache.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- end }}
  template:
    metadata: {{- include "hfcache.podMetadata" $node | nindent 6 }}
    spec:
      {{- include "hfcache.server" $node | nindent 6 }}
      initContainers:
        - name: init
          {{- include "hfcache.initContainer" . | nindent 10 }}
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hfcache}
---
{{ include "hfcache.services" $node }}
  {{- if include "hfcache.usesOtherNodes" . }}
  internalTrafficPolicy: Cluster
  trafficDistribution: PreferSameNode
  # A client that is sent to another node stays on that one.
  sessionAffinity: ClientIP
  {{- else }}
  internalTrafficPolicy: Local
  {{- end }}
{{- if and (hasPrefix "system-" $priorityClass) (contains "-gke" .Capabilities.KubeVersion.Version) }}
---
# GKE admits critical pods only to namespaces that have a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "hfcache.metadata" $node | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $priorityClass }}]}
{{- end }}
{{- end }}

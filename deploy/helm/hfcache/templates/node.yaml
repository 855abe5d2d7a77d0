{{- if .Values.node.enabled }}
{{- $node := list . "node" }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hfcache.metadata" $node | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hfcache.selector" $node | nindent 6 }}
  updateStrategy:
    # Old and new pod share the directory, so a node is never without its cache.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "hfcache.selector" $node | nindent 8 }}
    spec:
      {{- include "hfcache.server" $node | nindent 6 }}
      initContainers:
        # The kubelet creates a hostPath for root alone, and fsGroup does not apply to it.
        - name: init
          {{- include "hfcache.container" . | nindent 10 }}
            runAsNonRoot: false
            runAsUser: 0
          args: [init, --dir=/var/cache/hfcache, --group=65532]
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/hfcache}
      volumes:
        - name: cache
          hostPath: {path: {{ quote .Values.node.hostPath }}, type: DirectoryOrCreate}
---
{{ include "hfcache.service" $node }}
  internalTrafficPolicy: Local
{{- end }}

{{- if not (or .Values.node.enabled .Values.central.enabled) }}
{{- fail "enable node, central or both" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "hfcache.name" . }}
  labels: {{ include "hfcache.labels" . }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
automountServiceAccountToken: false

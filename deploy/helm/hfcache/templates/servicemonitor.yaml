{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "hfcache.name" . }}
  labels: {{ merge (include "hfcache.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "hfcache.labels" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}

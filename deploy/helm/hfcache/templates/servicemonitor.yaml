{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "hfcache.name" . }}
  labels: {{ merge (include "hfcache.release" . | fromYaml) .Values.serviceMonitor.labels (.Values.labels | default dict) | toJson }}
spec:
  selector:
    matchLabels: {{- include "hfcache.release" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      {{- with .Values.tlsSecretName }}
      scheme: https
      # Prometheus asks each pod by its address, which the certificate does not name.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}

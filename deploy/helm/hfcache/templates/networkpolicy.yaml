{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "hfcache.name" . }}
  labels: {{ include "hfcache.labels" . }}
spec:
  podSelector:
    matchLabels: {{- include "hfcache.release" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8484}
      from:
        - podSelector:
            matchLabels: {{- include "hfcache.release" . | nindent 14 }}
        {{- range .Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}

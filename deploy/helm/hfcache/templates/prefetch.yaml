{{- define "hfcache.prefetchJob" -}}
{{- $peers := include "hfcache.hasPeers" . -}}
{{- $tier := .Values.prefetch.tier | default (ternary "node" "central" (and .Values.node.enabled (or (ne $peers "") (not .Values.central.enabled)))) -}}
{{- if not (get .Values $tier).enabled }}{{ fail (printf "prefetch.tier is %s, which is not enabled" $tier) }}{{ end -}}
{{- $target := list . $tier -}}
backoffLimit: 3
template:
  metadata: {{- include "hfcache.podMetadata" (list . "prefetch") | nindent 4 }}
  spec:
    {{- include "hfcache.pod" $target | nindent 4 }}
    restartPolicy: Never
    initContainers:
      - name: wait
        {{- include "hfcache.prefetchContainer" . | nindent 8 }}
        args: [health, "--endpoint={{ include "hfcache.url" $target }}", --wait=10m]
    containers:
      - name: prefetch
        {{- include "hfcache.prefetchContainer" . | nindent 8 }}
        args:
          - prefetch
          - --endpoint={{ include "hfcache.url" $target }}
          {{- if $peers }}
          - --all-peers
          {{- end }}
          {{- range .Values.prefetch.args }}
          - {{ quote . }}
          {{- end }}
    {{- with .Values.tlsSecretName }}
    volumes:
      - name: tls
        secret:
          secretName: {{ quote . }}
          items: [{key: ca.crt, path: ca.crt}]
          optional: true
    {{- end }}
{{- end }}

{{- define "hfcache.prefetchContainer" -}}
{{ include "hfcache.container" . }}
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}
{{- if or .Values.prefetch.tokenSecret.name .Values.tlsSecretName }}
env:
{{- end }}
{{- with .Values.prefetch.tokenSecret }}
{{- if .name }}
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ quote .name }}, key: {{ quote .key }}}
{{- end }}
{{- end }}
{{- if .Values.tlsSecretName }}
  - {name: SSL_CERT_DIR, value: /etc/hfcache/tls}
volumeMounts:
  - {name: tls, mountPath: /etc/hfcache/tls, readOnly: true}
{{- end }}
{{- end }}

{{- if and .Values.prefetch.args .Values.prefetch.schedule }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "hfcache.metadata" (list . "prefetch") | nindent 2 }}
spec:
  schedule: {{ quote .Values.prefetch.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- include "hfcache.prefetchJob" . | nindent 6 }}
{{- else if .Values.prefetch.args }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own.
  name: {{ include "hfcache.name" . }}-prefetch-{{ .Release.Revision }}
  labels: {{ include "hfcache.componentLabels" (list . "prefetch") }}
spec: {{- include "hfcache.prefetchJob" . | nindent 2 }}
{{- else if .Values.prefetch.schedule }}
{{- fail "prefetch.schedule needs prefetch.args" }}
{{- end }}

{{- define "hfcache.prefetchJob" -}}
{{- $target := list . (ternary "central" "node" .Values.central.enabled) -}}
backoffLimit: 3
template:
  metadata:
    labels: {{- include "hfcache.selector" (list . "prefetch") | nindent 6 }}
  spec:
    {{- include "hfcache.pod" $target | nindent 4 }}
    restartPolicy: Never
    initContainers:
      - name: wait
        {{- include "hfcache.container" . | nindent 8 }}
        args: [health, "--endpoint={{ include "hfcache.url" $target }}", --wait=10m]
        resources: &resources
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 1Gi}
    containers:
      - name: prefetch
        {{- include "hfcache.container" . | nindent 8 }}
        args: {{ concat (list "prefetch" (printf "--endpoint=%s" (include "hfcache.url" $target))) .Values.prefetch.args | toJson }}
        {{- with .Values.prefetch.tokenSecret }}
        {{- if .name }}
        env:
          - name: HF_TOKEN
            valueFrom:
              secretKeyRef: {name: {{ quote .name }}, key: {{ quote .key }}}
        {{- end }}
        {{- end }}
        resources: *resources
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
  labels: {{- include "hfcache.selector" (list . "prefetch") | nindent 4 }}
spec: {{- include "hfcache.prefetchJob" . | nindent 2 }}
{{- else if .Values.prefetch.schedule }}
{{- fail "prefetch.schedule needs prefetch.args" }}
{{- end }}

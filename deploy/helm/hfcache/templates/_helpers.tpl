{{/* Short enough for the longest suffix within a CronJob's 52 characters. */}}
{{- define "hfcache.name" -}}
{{- $name := ternary .Release.Name (printf "%s-hfcache" .Release.Name) (contains "hfcache" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name | replace "." "-" -}}
{{- end }}

{{- define "hfcache.labels" -}}
app.kubernetes.io/name: hfcache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The templates below take (list $ COMPONENT). */}}

{{- define "hfcache.selector" -}}
{{ include "hfcache.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hfcache.metadata" -}}
name: {{ include "hfcache.name" (first .) }}-{{ last . }}
labels: {{- include "hfcache.selector" . | nindent 2 }}
{{- end }}

{{- define "hfcache.url" -}}
http://{{ include "hfcache.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc:8484
{{- end }}

{{/* What every pod has. It runs where COMPONENT does. */}}
{{- define "hfcache.pod" -}}
{{- $root := first . -}}
{{- $tier := get $root.Values (last .) -}}
automountServiceAccountToken: false
enableServiceLinks: false {{- /* they would add HFCACHE_* variables */}}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson $tier.nodeSelector }}
tolerations: {{ toJson $tier.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* What every container has. Takes $. Callers may go on with securityContext. */}}
{{- define "hfcache.container" -}}
image: {{ required "set image to the hfcache image that you built and pushed (see deploy/Dockerfile)" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "hfcache.server" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $node := eq (last .) "node" -}}
{{ include "hfcache.pod" . }}
serviceAccountName: {{ include "hfcache.name" $root }}
terminationGracePeriodSeconds: {{ add $values.drainSeconds 30 }}
containers:
  - name: hfcache
    {{- include "hfcache.container" $root | nindent 4 }}
    args:
      - serve
      - --listen=:8484
      - --dir=/var/cache/hfcache
      - --drain={{ int $values.drainSeconds }}s
      {{- if $node }}
      - {{ printf "--max-size=%s" $values.node.maxSize | quote }}
      {{- end }}
      {{- if and $node $values.central.enabled }}
      - --upstream={{ include "hfcache.url" (list $root "central") }}
      {{- end }}
      {{- range $values.upstreams }}
      - {{ printf "--upstream=%s" . | quote }}
      {{- end }}
      {{- with $values.bucket }}
      - {{ printf "--bucket=%s" . | quote }}
      {{- end }}
    {{- with $values.env }}
    env:
      {{- range $name, $value := . }}
      - {name: {{ quote $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
      {{- end }}
    {{- end }}
    {{- with $values.secretName }}
    envFrom:
      - secretRef: {name: {{ quote . }}}
    {{- end }}
    ports:
      - {name: http, containerPort: 8484}
    startupProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 2
      failureThreshold: 150
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 5
      timeoutSeconds: 5
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
      failureThreshold: 6
    lifecycle:
      # Keeps accepting until the Service has stopped sending.
      preStop: {sleep: {seconds: 5}}
    resources: {{ toJson (get $values (last .)).resources }}
    volumeMounts:
      - {name: cache, mountPath: /var/cache/hfcache}
{{- end }}

{{/* Callers go on with spec. */}}
{{- define "hfcache.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "hfcache.metadata" . | nindent 2 }}
spec:
  selector: {{- include "hfcache.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8484, targetPort: http}
{{- end }}

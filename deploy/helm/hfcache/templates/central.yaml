{{- if .Values.central.enabled }}
{{- $central := list . "central" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hfcache.metadata" $central | nindent 2 }}
spec:
  serviceName: {{ include "hfcache.name" . }}-central
  replicas: {{ int .Values.central.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hfcache.selector" $central | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hfcache.selector" $central | nindent 8 }}
    spec:
      {{- include "hfcache.server" $central | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hfcache.selector" $central | nindent 14 }}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.central.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.central.volumeSize }}}
---
{{ include "hfcache.service" $central }}
  # A client's ranges and its job scope stay on one replica.
  sessionAffinity: ClientIP
{{- end }}

{{- if .Values.central.enabled }}
{{- $central := list . "central" }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hfcache.metadata" $central | nindent 2 }}
spec:
  serviceName: {{ include "hfcache.name" . }}-central
  replicas: {{ int .Values.central.replicas }}
  podManagementPolicy: Parallel
  {{- with .Values.central.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels: {{- include "hfcache.selector" $central | nindent 6 }}
  template:
    metadata: {{- include "hfcache.podMetadata" $central | nindent 6 }}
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
{{ include "hfcache.services" $central }}
  # A client's ranges and its job scope stay on one replica.
  sessionAffinity: ClientIP
{{- if and .Values.central.maxUnavailable (gt (int .Values.central.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hfcache.metadata" $central | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.central.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hfcache.selector" $central | nindent 6 }}
{{- end }}
{{- end }}

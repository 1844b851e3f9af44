{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not (or .cpuPercent .queueDepth) }}
{{- fail "Autoscaling has no target. Set autoscaling.cpuPercent or autoscaling.queueDepth." }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "mserve.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "mserve.name" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
    {{- with .queueDepth }}
    - type: Pods
      pods:
        metric: {name: mserve_queue_depth}
        target: {type: AverageValue, averageValue: {{ quote . }}}
    {{- end }}
{{- end }}
{{- end }}

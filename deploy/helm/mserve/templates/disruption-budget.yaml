apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mserve.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "mserve.selector" . | nindent 6 }}

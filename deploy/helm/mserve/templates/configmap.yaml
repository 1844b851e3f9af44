apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mserve.metadata" . | nindent 2 }}
data:
  config.properties: |
    {{- include "mserve.properties" . | trim | nindent 4 }}

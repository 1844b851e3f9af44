apiVersion: v1
kind: Service
metadata:
  {{- include "mserve.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "mserve.selector" . | nindent 4 }}
  # Metrics need no key, so they are scraped from each pod and never offered here.
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 7070, targetPort: grpc, appProtocol: kubernetes.io/h2c}

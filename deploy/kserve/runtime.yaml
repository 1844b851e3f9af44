# Takes the place of kserve-torchserve in one namespace. For every namespace, change the kind to
# ClusterServingRuntime.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: mserve
  annotations:
    # KServe then sets the serviceEnvelope label from the protocol, and adds -gpu to the image's
    # tag for a model that asks for a GPU.
    serving.kserve.io/server-type: torchserve
spec:
  annotations:
    prometheus.kserve.io/port: "8082"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: pytorch
      version: "1"
      autoSelect: true
      priority: 3 # TorchServe's is 2.
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: mserve:latest # Replace this with the image that you pushed.
      # KServe's clients send no mserve key: its ingress decides who may call.
      args: [mserve-kserve, --disable-token-auth]
      env:
        - name: TS_SERVICE_ENVELOPE
          value: "{{.Labels.serviceEnvelope}}"
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      volumeMounts:
        - {name: mserve-home, mountPath: /home/mserve}
        - {name: mserve-tmp, mountPath: /tmp}
  volumes:
    - {name: mserve-home, emptyDir: {}}
    - {name: mserve-tmp, emptyDir: {}}

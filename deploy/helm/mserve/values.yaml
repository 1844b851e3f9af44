image:
  repository: "" # Required: where you pushed the image of deploy/docker/Dockerfile.
  tag: latest
  pullPolicy: "" # Empty leaves it to Kubernetes.
  pullSecrets: [] # As in a pod: [{name: ...}]

models:
  # As for --models: names in the volume, URLs or hf://NAME. `all` is everything in the volume.
  load: [all]
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}. It is only read.
  volume: {}
  subPath: ""

# Keys of config.properties. A map, such as `models`, is written as JSON.
config: {}

keys:
  enabled: true
  # A Secret with `inference` and `management`. Without one, the chart makes one and keeps it.
  existingSecret: ""

replicas: 2 # Unless autoscaling is on.

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  cpuPercent: 70 # Of the request. 0 turns it off.
  queueDepth: 0 # Waiting requests per pod, through a custom metrics adapter. 0 turns it off.

drain:
  delaySeconds: 5 # A stopping pod accepts requests for this long, while routes to it are removed.
  timeoutSeconds: 30 # Then those that it has accepted have this long to finish.

loadTimeoutSeconds: 1200 # After this, a rollout whose pods are not ready is marked as failed.

resources:
  requests: {cpu: "2", memory: 4Gi}
  # Workers share out the CPU limit. With none, they take the node's cores for their own.
  limits: {cpu: "2", memory: 4Gi}
gpus: 0 # For each pod. It needs the GPU image.

service:
  type: ClusterIP
  annotations: {}

# These need the Prometheus Operator.
monitoring:
  podMonitor: false
  alerts: false # The rules cover every release, so turn them on in only one.
  labels: {} # What your Prometheus selects by.

env: [] # As in a container, for HF_TOKEN and the like.
podAnnotations: {}
serviceAccountName: ""
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

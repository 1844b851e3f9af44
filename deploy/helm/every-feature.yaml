# Values that turn on every part of the chart, as an example and for check.sh.
image:
  repository: registry.example.com/mserve
  tag: latest-gpu
  pullPolicy: Always
  pullSecrets: [{name: registry}]
models:
  load: [sentiment.mar, "gpt=hf://distilbert/distilgpt2"]
  volume:
    persistentVolumeClaim: {claimName: models}
  subPath: production
config:
  max_request_size: 100000000
  blacklist_env_vars: 'AWS_\w+'
  log_format: json
  models:
    sentiment:
      "1.0": {minWorkers: 2, batchSize: 16}
keys:
  existingSecret: mserve-keys
autoscaling:
  enabled: true
  queueDepth: 10
gpus: 1
runtimeClassName: nvidia
nodeSelector: {kubernetes.io/arch: amd64}
tolerations: [{key: nvidia.com/gpu, operator: Exists}]
service:
  type: LoadBalancer
  annotations: {example.com/internal: "true"}
monitoring:
  podMonitor: true
  alerts: true
  labels: {release: prometheus}
env:
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: hub, key: token}
podAnnotations: {example.com/owner: search}

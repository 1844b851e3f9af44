# A Prometheus rule file, which the chart also installs. It expects a job with mserve in its name.
groups:
  - name: mserve
    rules:
      - alert: MserveDown
        expr: up{job=~".*mserve.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: See whether it is running, and read the end of its log.

      - alert: MserveRequestsFailing
        expr: |
          sum by (namespace, job) (rate(Requests5XX[5m]))
          / sum by (namespace, job) (rate(Requests2XX[5m]) + rate(Requests4XX[5m]) + rate(Requests5XX[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the replies of {{ $labels.job }} are server errors."
          description: Probes count too. /ping names a model that cannot load, and its description has the cause.

      - alert: MserveModelFailing
        expr: |
          sum by (namespace, job, model_name, model_version) (rate(mserve_failures_total[5m]))
          / sum by (namespace, job, model_name, model_version) (rate(mserve_request_seconds_count[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model_name }} {{ $labels.model_version }} fails over 5% of its requests."
          description: "`mserve status` shows its last failure, and the log has the traceback."

      - alert: MserveModelHasNoWorkers
        # A model that is asleep or scaled to zero has no workers either, but nobody waits for it.
        expr: mserve_workers_ready == 0 and mserve_queue_depth > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests wait for {{ $labels.model_name }}, which has no worker on {{ $labels.instance }}."
          description: Its description says whether it is loading, and why its last load failed.

      - alert: MserveQueueFull
        expr: sum by (namespace, job, model_name) (rate(mserve_refused_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model_name }} is refusing requests, because its queue is full."
          description: Add workers or replicas. If the load comes in bursts, raise job_queue_size.

      - alert: MserveQueueSlow
        expr: |
          histogram_quantile(0.95,
            sum by (namespace, job, model_name, le) (rate(mserve_queue_seconds_bucket[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model_name }} wait more than a second for a worker."
          description: Add workers or replicas, or raise its batchSize.

      - alert: MserveWorkersDying
        expr: sum by (namespace, job, model_name) (increase(mserve_worker_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.model_name }} keep dying or hanging."
          description: The log gives each cause. Memory limits and responseTimeout are the usual ones.

      - alert: MserveGpuMemoryNearlyFull
        expr: GPUMemoryUtilization > 95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.DeviceId }} of {{ $labels.instance }} has under 5% of its memory free."
          description: Lower batchSize, or run fewer workers on it.

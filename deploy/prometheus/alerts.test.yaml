# promtool test rules deploy/prometheus/alerts.test.yaml
# In each case, one series should raise the alert and its neighbour should not.
rule_files: [../helm/mserve/files/alerts.yaml]

tests:
  - name: a server that stays down, but not one that restarts or another job
    interval: 1m
    input_series:
      - {series: 'up{job="mserve", instance="a"}', values: 1 0x10}
      - {series: 'up{job="mserve", instance="b"}', values: 1 1 1 1 1 0 1}
      - {series: 'up{job="other", instance="c"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="MserveDown", instance="a"}', value: 1}]

  - name: one reply in ten failing, but not one in a hundred or clients' own errors
    interval: 1m
    input_series:
      - {series: 'Requests2XX{job="bad"}', values: 0+90x20}
      - {series: 'Requests4XX{job="bad"}', values: 0x20}
      - {series: 'Requests5XX{job="bad"}', values: 0+10x20}
      - {series: 'Requests2XX{job="good"}', values: 0+9x20}
      - {series: 'Requests4XX{job="good"}', values: 0+90x20}
      - {series: 'Requests5XX{job="good"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MserveRequestsFailing", job="bad"}', value: 1}]

  - name: a failing version, however little traffic it has
    interval: 1m
    input_series:
      - {series: 'mserve_request_seconds_count{model_version="new"}', values: 0+10x20}
      - {series: 'mserve_failures_total{model_version="new"}', values: 0+1x20}
      - {series: 'mserve_request_seconds_count{model_version="old"}', values: 0+1000x20}
      - {series: 'mserve_failures_total{model_version="old"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname, model_version) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MserveModelFailing", model_version="new"}', value: 1}]

  - name: requests waiting for no worker, but not a model at rest
    interval: 1m
    input_series:
      - {series: 'mserve_workers_ready{model_name="stuck", instance="a"}', values: 0x10}
      - {series: 'mserve_queue_depth{model_name="stuck", instance="a"}', values: 3x10}
      - {series: 'mserve_workers_ready{model_name="resting", instance="a"}', values: 0x10}
      - {series: 'mserve_queue_depth{model_name="resting", instance="a"}', values: 0x10}
    alert_rule_test:
      - alertname: MserveModelHasNoWorkers
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, model_name: stuck, instance: a}
            exp_annotations:
              summary: Requests wait for stuck, which has no worker on a.
              description: Its description says whether it is loading, and why its last load failed.

  - name: steady refusals, but not one burst
    interval: 1m
    input_series:
      - {series: 'mserve_refused_total{model_name="full"}', values: 0+5x20}
      - {series: 'mserve_refused_total{model_name="burst"}', values: 0x5 50x14}
    promql_expr_test:
      - expr: count by (alertname, model_name) (max_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples: [{labels: '{alertname="MserveQueueFull", model_name="full"}', value: 1}]

  - name: a fifth of requests waiting over a second, but not a hundredth
    interval: 1m
    input_series:
      - {series: 'mserve_queue_seconds_bucket{model_name="slow", le="1.0"}', values: 0+80x20}
      - {series: 'mserve_queue_seconds_bucket{model_name="slow", le="2.5"}', values: 0+100x20}
      - {series: 'mserve_queue_seconds_bucket{model_name="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'mserve_queue_seconds_bucket{model_name="quick", le="1.0"}', values: 0+99x20}
      - {series: 'mserve_queue_seconds_bucket{model_name="quick", le="2.5"}', values: 0+100x20}
      - {series: 'mserve_queue_seconds_bucket{model_name="quick", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, model_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="MserveQueueSlow", model_name="slow"}', value: 1}]

  - name: workers that keep dying, but not one death
    interval: 1m
    input_series:
      - {series: 'mserve_worker_restarts_total{model_name="frail"}', values: 0+1x15}
      - {series: 'mserve_worker_restarts_total{model_name="unlucky"}', values: 0x7 1x7}
    promql_expr_test:
      - expr: count by (alertname, model_name) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MserveWorkersDying", model_name="frail"}', value: 1}]

  - name: a full GPU, but not a well-used one
    interval: 1m
    input_series:
      - {series: 'GPUMemoryUtilization{DeviceId="0"}', values: 99x20}
      - {series: 'GPUMemoryUtilization{DeviceId="1"}', values: 90x20}
    promql_expr_test:
      - expr: count by (alertname, DeviceId) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="MserveGpuMemoryNearlyFull", DeviceId="0"}', value: 1}]

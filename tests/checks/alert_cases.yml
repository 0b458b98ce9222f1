# For `promtool test rules`. In each case one alert fires, and no other.
rule_files: [../../deploy/monitoring/prometheus/alerts.yml]
tests:
  - name: the only gateway goes
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1 1 stale}
      - {series: 'gramway_workers{gen_ai_request_model="m"}', values: 1 1 stale}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayNoGateway", alertstate="firing", severity="critical"}', value: 1}

  - name: Redis goes
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1 1 0+0x9}
      - {series: 'gramway_store_up', values: 1 1 0+0x9}
      - {series: 'gramway_workers{gen_ai_request_model="m"}', values: 1 1 stale}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayRedisUnreachable", alertstate="firing", severity="critical"}', value: 1}

  - name: only the store goes
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_store_up', values: 1 1 0+0x28}
      - {series: 'gramway_store_used_bytes', values: 80+0x30}
      - {series: 'gramway_store_limit_bytes', values: 100+0x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayStoreUnavailable", alertstate="firing", severity="critical"}', value: 1}

  - name: the store fills up
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_store_up', values: 1+0x30}
      - {series: 'gramway_store_used_bytes', values: 80 90+0x29}
      - {series: 'gramway_store_limit_bytes', values: 100+0x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayStoreNearlyFull", alertstate="firing", severity="warning"}', value: 1}

  - name: a key has used its share of the store
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_store_refusals_total{gramway_cause="key_limit"}', values: 0 0 0+1x28}
      - {series: 'gramway_store_refusals_total{gramway_cause="store_limit"}', values: 0+0x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayStoreRefusing", alertstate="firing", gramway_cause="key_limit", severity="warning"}', value: 1}

  - name: one model loses its last worker
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_workers{gen_ai_request_model="m"}', values: 1 1 0 stale}
      - {series: 'gramway_workers{gen_ai_request_model="other"}', values: 1+0x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayNoWorker", alertstate="firing", gen_ai_request_model="m", severity="critical"}', value: 1}

  - name: a tenth of the requests fail
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_requests_total{gen_ai_operation_name="chat", gramway_outcome="completed"}', values: 0+90x30}
      - {series: 'gramway_requests_total{gen_ai_operation_name="chat", gramway_outcome="queue_full"}', values: 0+10x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayRequestsFailing", alertstate="firing", severity="critical"}', value: 1}

  - name: requests start, but late
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_queue_depth{gen_ai_request_model="m"}', values: 9+0x30}
      - {series: 'gramway_queue_wait_seconds_count{gen_ai_request_model="m", gramway_started="true"}', values: 0+5x30}
      - {series: 'gramway_queue_wait_seconds_bucket{gen_ai_request_model="m", le="10.24"}', values: 0+0x30}
      - {series: 'gramway_queue_wait_seconds_bucket{gen_ai_request_model="m", le="20.48"}', values: 0+5x30}
      - {series: 'gramway_queue_wait_seconds_bucket{gen_ai_request_model="m", le="+Inf"}', values: 0+5x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayQueueSlow", alertstate="firing", gen_ai_request_model="m", severity="warning"}', value: 1}

  - name: requests wait, and none starts
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_queue_depth{gen_ai_request_model="m"}', values: 9+0x30}
      - {series: 'gramway_queue_wait_seconds_count{gen_ai_request_model="m", gramway_started="true"}', values: 5+0x30}
      - {series: 'gramway_queue_wait_seconds_count{gen_ai_request_model="m", gramway_started="false"}', values: 0+5x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayQueueStuck", alertstate="firing", gen_ai_request_model="m", severity="warning"}', value: 1}

  - name: a worker dies, and callers' own errors are no cause
    interval: 1m
    input_series:
      - {series: 'gramway_redis_up', values: 1+0x30}
      - {series: 'gramway_failovers_total{gen_ai_request_model="m"}', values: 0+0x9 1+0x9}
      - {series: 'gramway_requests_total{gen_ai_operation_name="chat", gramway_outcome="invalid_request"}', values: 0+10x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="GramwayWorkersDying", alertstate="firing", gen_ai_request_model="m", severity="warning"}', value: 1}

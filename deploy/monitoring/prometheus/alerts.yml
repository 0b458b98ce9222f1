# Every gateway reports the whole fleet's gauges, so those take `max`. Counters take `sum`.
groups:
  - name: gramway
    rules:
      - alert: GramwayNoGateway
        expr: absent(gramway_redis_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped. Check that one runs, and Prometheus's API key.

      - alert: GramwayRedisUnreachable
        expr: gramway_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway {{ $labels.instance }} can't use Redis. Its /ready says why.

      # The store may be in the queue's Redis, and then one alert is enough.
      - alert: GramwayStoreUnavailable
        expr: gramway_store_up == 0 unless gramway_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The gateway {{ $labels.instance }} can't write to the store. Its /ready says why.

      - alert: GramwayStoreNearlyFull
        expr: max(gramway_store_used_bytes) / min(gramway_store_limit_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store is {{ $value | humanizePercentage }} full. Raise --max-store-bytes, or lower --response-lifetime.

      - alert: GramwayStoreRefusing
        expr: sum by (gramway_cause) (increase(gramway_store_refusals_total{gramway_cause=~".*_limit"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Responses or files were not stored ({{ $labels.gramway_cause }}). The gateways' logs name the flag to raise.

      # A gateway forgets a model soon after its last worker, so this looks back for six hours.
      - alert: GramwayNoWorker
        expr: |
          max by (gen_ai_request_model) (max_over_time(gramway_workers[6h])) > 0
          unless max by (gen_ai_request_model) (gramway_workers) > 0
          and on () max(gramway_redis_up) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is left for {{ $labels.gen_ai_request_model }}.

      - alert: GramwayRequestsFailing
        expr: |
          sum(rate(gramway_requests_total{gen_ai_operation_name=~"chat|text_completion|embeddings|decide", gramway_outcome=~"internal_error|worker_lost|no_worker|shutting_down|queue_unavailable|queue_full|deadline_exceeded"}[5m]))
          / sum(rate(gramway_requests_total{gen_ai_operation_name=~"chat|text_completion|embeddings|decide"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of their own."

      - alert: GramwayQueueSlow
        expr: |
          histogram_quantile(0.95, sum by (gen_ai_request_model, le) (rate(gramway_queue_wait_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ $labels.gen_ai_request_model }} wait over 10 s for a slot. Add workers.

      - alert: GramwayQueueStuck
        expr: |
          max by (gen_ai_request_model) (min_over_time(gramway_queue_depth[10m])) > 0
          unless sum by (gen_ai_request_model) (increase(gramway_queue_wait_seconds_count{gramway_started="true"}[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests wait for {{ $labels.gen_ai_request_model }}, and none has started for a while.

      - alert: GramwayWorkersDying
        expr: sum by (gen_ai_request_model) (increase(gramway_failovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker of {{ $labels.gen_ai_request_model }} died or froze with requests in hand.

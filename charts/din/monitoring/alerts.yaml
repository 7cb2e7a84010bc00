# Schedulers' series need the labels job="din-scheduler" and network; the operator's, job="din-operator".
groups:
  - name: din
    rules:
      - alert: DinSchedulersDown
        expr: max by (namespace, network) (up{job="din-scheduler"}) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No scheduler of {{ $labels.network }} answers Prometheus.
          description: >-
            Run `din doctor`, and read the last lines of the schedulers' logs. If the network serves,
            runtime.metricsFrom does not admit Prometheus.

      # A pod that has not started is no target, so it has no `up`.
      - alert: DinSchedulersDoNotStart
        expr: max(din_operator_unstarted_networks) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} network(s) have no scheduler that runs."
          description: >-
            `kubectl get inferencenetworks --all-namespaces` shows which, and `din doctor --cluster` why.

      - alert: DinNotServing
        expr: max by (namespace, network) (din_serving) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.network }} cannot serve its model."
          description: >-
            `din status` shows which layers are missing, and `din doctor` why. On a first start, the weights
            may still be downloading.

      - alert: DinRequestsFail
        expr: |
          sum by (namespace, network) (rate(din_responses_total{status=~"5.."}[5m]))
            / sum by (namespace, network) (rate(din_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.network }} fail."
          description: >-
            Look for "level":"error" in the leading scheduler's log, and search the executors' logs for that
            line's request_id.

      - alert: DinRequestsWait
        expr: sum by (namespace, network) (din_requests_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.network }} has not been empty for 15 minutes.
          description: >-
            Requests wait for KV pages. Raise spec.replicas, spec.memory or the autoscaler's maximum, or give
            the busiest key a tokensPerMinute.

      - alert: DinKvCacheThrashes
        expr: sum by (namespace, network) (rate(din_preemptions_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.network }} keep losing their KV, and are computed again.
          description: >-
            `din status` shows which stage's cache is full. Raise spec.memory, or add a stage or a replica.

      - alert: DinBreakersKeepOpening
        expr: sum by (namespace, network) (increase(din_breaker_trips_total[15m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: An executor of {{ $labels.network }} is slow or failing, again and again.
          description: >-
            Search the scheduler's log for "the breaker of", which names it and the cause. Look for another
            load on its node, and drain the node if there is none.

      - alert: DinExecutorsKeepBeingLost
        expr: sum by (namespace, network) (increase(din_lost_executors_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.network }} has lost three or more executors in half an hour."
          description: >-
            `din status` lists the losses and their causes. Raise spec.memory if they ran out of it, or
            spec.health.timeoutSeconds if the nodes are well and only busy.

      - alert: DinLinkDegraded
        expr: max by (namespace, network, sender, receiver) (din_link_degraded) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The link from {{ $labels.sender }} to {{ $labels.receiver }} is much slower than it was.
          description: >-
            Look for other traffic between the two sites. With a replica of either end elsewhere, requests
            move there by themselves.

      - alert: DinOperatorDown
        expr: max(up{job="din-operator"}) == 0 or absent(up{job="din-operator"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The operator does not answer Prometheus. Networks serve on, but no lost pod is replaced.
          description: Run `din doctor`, and read the last lines of the operator's log.

      - alert: DinReconcilesFail
        expr: sum by (kind) (rate(din_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator's passes over some {{ $labels.kind }} keep failing.
          description: >-
            Search the operator's log for "retrying", which names the object and the refusal. `din doctor`
            finds a missing right.

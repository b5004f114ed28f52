# Each case has series that should raise its alert, beside near misses that should not.
rule_files: [../rules.yml]
evaluation_interval: 1m
group_eval_order: [tierlock.records, tierlock.alerts]
tests:
  - name: hold time
    interval: 1m
    input_series:
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="slow", le="1"}', values: 0+90x20}
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="slow", le="5"}', values: 0+100x20}
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="quick", le="1"}', values: 0+96x20}
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="quick", le="5"}', values: 0+100x20}
      - {series: 'lock_hold_seconds_bucket{job="shop", policy="quick", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: LockHoldTimeHigh, exp_alerts: []}
      - eval_time: 15m
        alertname: LockHoldTimeHigh
        exp_alerts:
          - exp_labels: {job: shop, policy: slow, severity: warning}
            exp_annotations: {summary: One in twenty locks under slow is held for over 3s.}

  - name: contention
    interval: 1m
    input_series:
      - {series: 'lock_acquires_total{job="shop", policy="jammed"}', values: 0+100x20}
      - {series: 'lock_contended_acquires_total{job="shop", policy="jammed"}', values: 0+80x20}
      - {series: 'lock_wait_seconds_bucket{job="shop", policy="jammed", tier="local", le="1"}', values: 0+100x20}
      - {series: 'lock_wait_seconds_bucket{job="shop", policy="jammed", tier="local", le="+Inf"}', values: 0+100x20}
      - {series: 'lock_acquires_total{job="shop", policy="flowing"}', values: 0+100x20}
      - {series: 'lock_contended_acquires_total{job="shop", policy="flowing"}', values: 0+100x20}
      - {series: 'lock_wait_seconds_bucket{job="shop", policy="flowing", tier="local", le="0.01"}', values: 0+100x20}
      - {series: 'lock_wait_seconds_bucket{job="shop", policy="flowing", tier="local", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: LockContentionHigh
        exp_alerts:
          - exp_labels: {job: shop, policy: jammed, severity: warning}
            exp_annotations: {summary: '80% of calls under jammed queue, and waits are long.'}

  - name: failures
    interval: 1m
    input_series:
      - {series: 'lock_calls_total{job="shop", policy="failing"}', values: 0+100x20}
      - {series: 'lock_failures_total{job="shop", policy="failing", reason="timeout"}', values: 0+10x20}
      - {series: 'lock_failures_total{job="shop", policy="failing", reason="unavailable"}', values: 0+10x20}
      - {series: 'lock_calls_total{job="shop", policy="refusing"}', values: 0+100x20}
      - {series: 'lock_failures_total{job="shop", policy="refusing", reason="busy"}', values: 0+40x20}
      - {series: 'lock_failures_total{job="shop", policy="refusing", reason="other"}', values: 0+40x20}
      - {series: 'lock_calls_total{job="shop", policy="rare"}', values: 0+1x20}
      - {series: 'lock_failures_total{job="shop", policy="rare", reason="timeout"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: LockFailureSpike
        exp_alerts:
          - exp_labels: {job: shop, policy: failing, severity: critical}
            exp_annotations: {summary: 20% of calls under failing fail.}

  - name: losses
    interval: 1m
    input_series:
      - {series: 'lock_losses_total{job="shop", policy="step", tier="redis"}', values: 0+0x29 1+0x30}
      - {series: 'lock_losses_total{job="shop", policy="new", tier="redis"}', values: _x30 1+0x30}
      - {series: 'lock_losses_total{job="shop", policy="old", tier="redis"}', values: 3+0x12 _x15 3+0x30}
    alert_rule_test:
      - eval_time: 35m
        alertname: LockLeasesLost
        exp_alerts:
          - exp_labels: {job: shop, policy: step, tier: redis, severity: critical}
            exp_annotations: {summary: Locks under step ended while held; check the work that they guarded.}
          - exp_labels: {job: shop, policy: new, tier: redis, severity: critical}
            exp_annotations: {summary: Locks under new ended while held; check the work that they guarded.}
      - {eval_time: 45m, alertname: LockLeasesLost, exp_alerts: []}

  - name: queues, breakers and policies
    interval: 1m
    input_series:
      - {series: 'lock_queue_length{job="shop", instance="a"}', values: 2000+0x10}
      - {series: 'lock_queue_length{job="shop", instance="b"}', values: 0+0x5 9000 9000 9000}
      - {series: 'lock_breaker_open{job="shop", instance="a", tier="redis"}', values: 1+0x10}
      - {series: 'lock_breaker_open{job="shop", instance="b", tier="redis"}', values: 1+0x10}
      - {series: 'lock_breaker_open{job="shop", instance="a", tier="etcd"}', values: 0+0x10}
      - {series: 'lock_policy_info{job="shop", instance="a", hash="1"}', values: 1+0x40}
      - {series: 'lock_policy_info{job="shop", instance="b", hash="2"}', values: 1+0x40}
      - {series: 'lock_policy_info{job="mail", instance="c", hash="3"}', values: 1+0x40}
      - {series: 'lock_policy_info{job="mail", instance="d", hash="3"}', values: 1+0x40}
    alert_rule_test:
      - eval_time: 8m
        alertname: LockQueueLong
        exp_alerts:
          - exp_labels: {job: shop, instance: a, severity: warning}
            exp_annotations: {summary: 2000 calls wait for locks in a.}
      - eval_time: 8m
        alertname: LockBackendDown
        exp_alerts:
          - exp_labels: {job: shop, tier: redis, severity: critical}
            exp_annotations: {summary: 2 processes cannot reach redis.}
      - eval_time: 35m
        alertname: LockPoliciesDiffer
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations: {summary: shop runs under 2 different sets of policies.}

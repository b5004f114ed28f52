# Recording and alert rules for the metrics of this package. Name this file under
# rule_files in prometheus.yml. The thresholds suit locks that guard a database
# transaction; leave out the policies of long jobs, or give them rules of their own.
groups:
  - name: tierlock.records
    rules:
      - record: job_policy_tier:lock_wait_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (job, policy, tier, le) (rate(lock_wait_seconds_bucket[5m])))
      - record: job_policy:lock_hold_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (job, policy, le) (rate(lock_hold_seconds_bucket[5m])))
      - record: job_policy:lock_acquires:rate5m
        expr: sum by (job, policy) (rate(lock_acquires_total[5m]))
      - record: job_policy:lock_contended_acquires:ratio_rate5m
        expr: sum by (job, policy) (rate(lock_contended_acquires_total[5m])) / job_policy:lock_acquires:rate5m
      # A busy lock, a caller that left and the application's own errors are not the library's failures.
      - record: job_policy:lock_failures:rate5m
        expr: sum by (job, policy) (rate(lock_failures_total{reason!~"busy|canceled|closed|other"}[5m]))
      - record: job_policy:lock_failures:ratio_rate5m
        expr: job_policy:lock_failures:rate5m / sum by (job, policy) (rate(lock_calls_total[5m]))

  - name: tierlock.alerts
    rules:
      - alert: LockHoldTimeHigh
        expr: job_policy:lock_hold_seconds:p95_5m > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'One in twenty locks under {{ $labels.policy }} is held for over {{ $value | humanizeDuration }}.'

      # Queueing alone is no fault: it is how a hot key is served.
      - alert: LockContentionHigh
        expr: |
          job_policy:lock_contended_acquires:ratio_rate5m > 0.5
          and on (job, policy) job_policy_tier:lock_wait_seconds:p95_5m > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of calls under {{ $labels.policy }} queue, and waits are long.'

      - alert: LockFailureSpike
        expr: job_policy:lock_failures:ratio_rate5m > 0.05 and job_policy:lock_failures:rate5m > 0.02
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of calls under {{ $labels.policy }} fail.'

      # The second half catches a series whose first sample already counts a loss,
      # but not one that returns after failed scrapes.
      - alert: LockLeasesLost
        expr: |
          sum by (job, policy, tier) (
            increase(lock_losses_total[10m]) > 0
            or (lock_losses_total > 0 unless last_over_time(lock_losses_total[1h] offset 10m))
          )
        labels: {severity: critical}
        annotations:
          summary: 'Locks under {{ $labels.policy }} ended while held; check the work that they guarded.'

      - alert: LockQueueLong
        expr: lock_queue_length > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} calls wait for locks in {{ $labels.instance }}.'

      - alert: LockBackendDown
        expr: sum by (job, tier) (lock_breaker_open) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} processes cannot reach {{ $labels.tier }}.'

      - alert: LockPoliciesDiffer
        expr: count by (job) (count by (job, hash) (lock_policy_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} runs under {{ $value }} different sets of policies.'

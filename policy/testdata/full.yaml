backends:
  - name: redis
    url: "redis://:${REDIS_PASSWORD}@cache.internal:6379"
policies:
  - match: "*"
    wait: 5s
  - match: "account:*"
    tiers:
      - {name: local, wait: 1s}
      - {name: redis, wait: 500ms, lease: 20s}
    wait: 2s
    lease: 15s
    slice: 5ms
    max_hold: 1m
    cache: true
    degrade: true
    queue:
      per_key: 5000
      total: 80000
    commit:
      check: rowlock
      timeout: 1s
      retries: 3
      backoff: 4ms
      max_group: 200
  - match: "job:*"
    tiers: [redis]
    slice: none
    commit: {retries: 0}

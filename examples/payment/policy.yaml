# The example's default policies. Copy this file and pass it with -policy: serve then
# follows every edit. No policy lists its tiers, so each key passes all of them: the
# local one, then Redis or the database's lock table.
policies:
  - match: "*"
    wait: 10s     # the longest that a request queues before it gets a 503
    lease: 5s     # how long the locks of a crashed instance stand in the way

  # Every write to these rows is guarded by their version, so they are safe without
  # the lock service, only slower. Go on while it is down.
  - match: "account:*"
    degrade: true
    queue: {per_key: 20000}
  - match: "product:*"
    degrade: true
  - match: "sale-stock:*"
    degrade: true

  # A call to the payment gateway. A second caller has no reason to queue for long,
  # and a gateway that hangs must not keep the capture from the reconciler.
  - match: "charge:*"
    wait: 2s
    max_hold: 30s

  - match: "migration"
    lease: 30s

  - match: "job:*"
    wait: 1m

backends:
  - name: zookeeper
    url: "zookeeper://127.0.0.1:2181/shop"
policies:
  - match: "account:*"
    wait: 2s
...

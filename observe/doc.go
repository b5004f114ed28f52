// Package observe has no code of its own. Each way to watch a pipeline is a
// package below it, so that a program links only those that it uses:
//
//   - [github.com/tierlock/tierlock/observe/prom] exports Prometheus metrics.
//   - [github.com/tierlock/tierlock/observe/tracing] makes OpenTelemetry spans.
//   - [github.com/tierlock/tierlock/observe/status] serves a status page.
package observe

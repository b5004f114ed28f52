// Package tierlock has no code of its own. It is the map of the module.
//
// A call passes an in-process lock, then a distributed lock, then a version check in
// the database. Start with package [github.com/tierlock/tierlock/tiered] for locks, and
// with [github.com/tierlock/tierlock/dbversion] for rows.
//
//	tiered      the pipeline, leases and errors
//	local       the in-process tier
//	redis, etcd, zookeeper, sqllock
//	            the distributed tiers
//	dbversion   the commit tier on GORM: version check, group commit, idempotency
//	policy      tiers and timeouts per resource, in code or in a file
//	config      a whole pipeline from a file, and reloading
//	observe/…   Prometheus, OpenTelemetry and a status page
//	locktest    an in-memory backend for unit tests, and the conformance suite
package tierlock

// Package dbversion is the commit tier for GORM on MySQL, MariaDB, PostgreSQL and
// SQLite. A call locks its rows in a [tiered.Pipeline], reads them, runs a function
// and writes what it changed, guarded by the row's version. So the data stays right
// even if every lock has failed.
//
// [Update] runs any GORM code in a transaction of its own. [Apply] runs a function of
// the rows alone, so that many calls can share one commit. [Once] makes either safe
// to repeat.
//
// A call that returns nil is durably committed. One that returns [ErrOutcomeUnknown]
// may be. Any other error means that it was not applied.
package dbversion

// The path of a call:
//
//	call.go     names its rows and takes their keys.
//	update.go   Update then runs a unit by itself.
//	apply.go    Apply waits instead…
//	queue.go    …in a queue, which boards the calls that are ready on…
//	flight.go   …a flight, which runs units until each call has an outcome.
//	unit.go     A unit is one transaction. It reads (load.go), runs the functions,
//	flush.go    checks and writes,
//	settle.go   and commits.
//
// None of these knows SQL, which is behind the interfaces in store.go.

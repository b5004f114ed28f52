// Package integration has the tests that need several backends at once, on real
// servers. It has no code of its own.
package integration

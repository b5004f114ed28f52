// Package locktest helps to test code that takes locks, and tiers that grant
// them.
//
// [Memory] is a backend for an application's unit tests. It needs no server,
// works inside [testing/synctest] bubbles, and loses locks or goes down on
// request.
//
// [Run] is the conformance suite. Every backend in this module passes it, and a
// backend of your own should too.
package locktest

package main

import (
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// kinds are all backends, with the names that their tiers have by default.
var kinds = []struct {
	name   string
	driver tiered.Driver
}{
	{"redis", redis.Driver()},
	{"etcd", etcd.Driver()},
	{"zookeeper", zookeeper.Driver()},
	{"sql", sqllock.Driver()},
}

// silenceClients keeps the client libraries off standard error, which belongs to the
// user's command. What they would say comes back in errors.
func silenceClients() {
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{}) // fails only for nil
}

func drivers() (all []tiered.Driver) {
	for _, kind := range kinds {
		all = append(all, kind.driver)
	}
	return all
}

// schemeHelp lists the schemes, a line for each kind.
func schemeHelp() string {
	var help strings.Builder
	for _, kind := range kinds {
		help.WriteString("\n  " + strings.Join(kind.driver.Schemes, " "))
	}
	return help.String()
}

// defaultName returns the name of a tier at url, or "" if no driver knows its scheme.
func defaultName(url string) string {
	scheme, _, _ := strings.Cut(url, "://")
	for _, kind := range kinds {
		if slices.Contains(kind.driver.Schemes, strings.ToLower(scheme)) {
			return kind.name
		}
	}
	return ""
}

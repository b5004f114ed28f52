package sqllock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A check asks the database about one setting.
type check struct {
	name string
	// query is true if all is well.
	query    string
	severity tiered.Severity
	good     string
	bad      string
}

const (
	durable     = "commits reach the disk before they are answered"
	writable    = "the server takes writes"
	notWritable = "the server is read-only; connect to the primary"
	unfenced    = ", so a crash can forget a grant and let a second holder in"
)

var mysqlChecks = []check{
	{"primary", "SELECT @@read_only IN (0, 'OFF')", tiered.Danger, writable, notWritable},
	{"autocommit", "SELECT @@autocommit", tiered.Danger, "statements commit by themselves", errAutocommit.Error()},
	{
		"durability", "SELECT @@innodb_flush_log_at_trx_commit IN (1, 3) AND (@@sync_binlog = 1 OR NOT @@log_bin)",
		tiered.Warning, durable, "innodb_flush_log_at_trx_commit or sync_binlog is not 1" + unfenced,
	},
	{
		"replication", "SELECT COUNT(*) = 0 FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
		tiered.Warning, "no replica is visible to this user",
		"the server has replicas; unless they are semi-synchronous, a failover can forget a grant",
	},
}

var postgresChecks = []check{
	{
		"primary", "SELECT NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off'",
		tiered.Danger, writable, notWritable,
	},
	{
		"durability", "SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'",
		tiered.Warning, durable, "fsync or synchronous_commit is off" + unfenced,
	},
	{
		"replication", `SELECT NOT EXISTS (SELECT FROM pg_stat_replication) OR
			current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') NOT IN ('off', 'local')`,
		tiered.Warning, "there is no standby, or commits wait for one",
		"commits wait for no standby, so a failover can forget a grant; set synchronous_standby_names",
	},
	{
		"vacuum", "SELECT current_setting('autovacuum') = 'on'",
		tiered.Warning, "autovacuum is on", "autovacuum is off, so the table will grow and slow down",
	},
}

var sqliteChecks = []check{
	{
		"journal", "SELECT journal_mode = 'wal' FROM pragma_journal_mode",
		tiered.Warning, "the file is in WAL mode", "the file is not in WAL mode, so readers hold up renewals; set journal_mode to WAL",
	},
	{
		"busy-timeout", "SELECT timeout > 0 FROM pragma_busy_timeout",
		tiered.Warning, "writers wait for each other", "busy_timeout is 0, so writers fail when they meet",
	},
}

// Diagnose checks the table, the server's settings and its clock.
func (c *conn) Diagnose(ctx context.Context) ([]tiered.Finding, error) {
	clock, now, err := c.table.checkClock(ctx)
	if err != nil {
		return nil, err
	}
	table, err := c.table.checkRows(ctx, now)
	if err != nil {
		return nil, err
	}
	findings := []tiered.Finding{table, clock}
	for _, check := range c.table.checks {
		finding := tiered.Finding{Check: check.name, Severity: tiered.Healthy, Detail: check.good}
		var well bool
		if err := c.db.pool.QueryRowContext(ctx, check.query).Scan(&well); err != nil {
			finding.Severity, finding.Detail = tiered.Warning, "could not be checked: "+err.Error()
		} else if !well {
			finding.Severity, finding.Detail = check.severity, check.bad
		}
		findings = append(findings, finding)
	}
	return findings, ctx.Err()
}

// checkClock also returns the database's time.
func (t table) checkClock(ctx context.Context) (tiered.Finding, micros, error) {
	const tolerance = time.Second
	var now micros
	sent := time.Now()
	if err := t.pool.QueryRowContext(ctx, "SELECT "+t.now).Scan(&now); err != nil {
		return tiered.Finding{}, 0, explain(err)
	}
	theirs := time.UnixMicro(now)
	finding := tiered.Finding{Check: "clock", Severity: tiered.Healthy, Detail: "the database's clock agrees with this host's"}
	if skew := max(sent.Sub(theirs), time.Until(theirs)); skew > tolerance {
		finding.Severity = tiered.Warning
		finding.Detail = fmt.Sprintf("the database's clock is %v from this host's; if it is set forward, leases end early, so slew it",
			skew.Round(time.Second))
	}
	return finding, now, nil
}

// checkRows looks for the table, and for rows that should long have been swept.
func (t table) checkRows(ctx context.Context, now micros) (tiered.Finding, error) {
	const overdue = time.Hour
	finding := tiered.Finding{Check: "table", Severity: tiered.Healthy, Detail: "tierlock_locks exists"}
	since, old := now-overdue.Microseconds(), 0
	for page, err := range t.scan(ctx, "", since) {
		if errors.Is(err, errNoTable) {
			finding.Severity, finding.Detail = tiered.Danger, errNoTable.Error()
			break
		}
		if err != nil {
			return finding, err
		}
		if old += len(forgettable(page, since)); old >= maxRows {
			finding.Severity = tiered.Warning
			finding.Detail = fmt.Sprintf("tierlock_locks keeps old rows; they are deleted by clients that run for over %v and have the DELETE privilege", sweepCheck)
			break
		}
	}
	return finding, nil
}

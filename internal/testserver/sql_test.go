package testserver

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func open(t *testing.T, d Database) *sql.DB {
	t.Helper()
	db, err := sql.Open(d.Driver(), d.DSN())
	require.NoError(t, err)
	db.SetMaxIdleConns(0) // they would not survive a restart
	t.Cleanup(func() { db.Close() })
	return db
}

func TestSQL(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start func(SQLConfig) (*SQL, error)
		syncs string
	}{
		"mysql":    {StartMySQL, "SELECT @@innodb_flush_log_at_trx_commit = 1"},
		"postgres": {StartPostgres, "SELECT current_setting('fsync') = 'on'"},
	} {
		syncs := func(t *testing.T, s *SQL) (on bool) {
			require.NoError(t, open(t, s.Database()).QueryRow(tc.syncs).Scan(&on))
			return on
		}

		t.Run(name+"/lifecycle", func(t *testing.T) {
			t.Parallel()
			s := Private(t, tc.start, SQLConfig{})
			require.False(t, syncs(t, s))
			db := open(t, s.Database())
			testLifecycle(t, store{
				group: Group{s.Server},
				mark: func() error {
					_, err := db.Exec("CREATE TABLE mark (n int)")
					return err
				},
				marked: func() (found bool, err error) {
					err = db.QueryRow("SELECT count(*) > 0 FROM information_schema.tables WHERE table_name = 'mark'").Scan(&found)
					return found, err
				},
			})
		})

		t.Run(name+"/durable", func(t *testing.T) {
			t.Parallel()
			s := Private(t, tc.start, SQLConfig{Durable: true})
			require.True(t, syncs(t, s))

			for range 2 {
				_, err := open(t, s.Fresh(t)).Exec("CREATE TABLE mine (n int)")
				require.NoError(t, err, "databases are not separate")
			}

			guess := s.Database()
			guess.Password = "wrong"
			require.Error(t, open(t, guess).Ping())

			conn, err := open(t, s.Database()).Conn(t.Context())
			require.NoError(t, err)
			defer conn.Close()
			s.Pause()
			defer s.Resume()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			_, err = conn.ExecContext(ctx, "SELECT 1")
			require.Error(t, err, "an open session was not paused")
		})
	}
}

func TestDatabaseVia(t *testing.T) {
	d := Database{Scheme: "mysql", Addr: "127.0.0.1:1", User: "u", Password: "p", Name: "shop"}.Via("127.0.0.1:2")
	require.Equal(t, "mysql://u:p@127.0.0.1:2/shop", d.URL())
	require.Equal(t, "u:p@tcp(127.0.0.1:2)/shop?parseTime=true", d.DSN())
}

package pool

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/sqldb"
)

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                                            "must start with",
		"u:hunter2@tcp(127.0.0.1)/shop":                               "must start with",
		"redis://:hunter2@127.0.0.1":                                  "must start with",
		"mysql://u:hunter2/x@127.0.0.1/shop":                          "percent-encode",
		"mysql://u:1/hunter2@127.0.0.1/shop":                          "percent-encode",
		"mysql://u:1#hunter2@127.0.0.1/shop":                          "percent-encode",
		"postgres://u:1?hunter2@127.0.0.1/shop":                       "percent-encode",
		"postgres://u:hunter2%@127.0.0.1/shop":                        "percent-encode",
		"postgres://127.0.0.1/?password=%hunter2":                     "percent-encode",
		"mysql://u:hunter2@127.0.0.1":                                 "no database",
		"mysql://127.0.0.1/shop?password=hunter2":                     "belongs before the host",
		"mysql://u:hunter2@127.0.0.1/shop?pool=0":                     "positive number",
		"mysql://u:hunter2@127.0.0.1/shop?tls=maybe":                  "maybe",
		"mysql://u:hunter2@127.0.0.1/shop?ssl-ca=absent.pem":          "absent.pem",
		"mysql://u:hunter2@127.0.0.1/shop?ssl-ca=" + os.DevNull:       "no certificate",
		"mysql://u:hunter2@127.0.0.1/shop?ssl-cert=" + os.DevNull:     "ssl-cert and ssl-key",
		"postgres://u:hunter2@127.0.0.1/shop?sslmode=maybe":           "sslmode",
		"postgres://127.0.0.1/shop?sslmode=maybe&password=hunter2":    "sslmode",
		"postgres://127.0.0.1/shop?sslmode=maybe&sslpassword=hunter2": "sslmode",
		"sqlite://":                 "a file is needed",
		"sqlite://:memory:":         "a file is needed",
		"sqlite://shop?mode=memory": "a file is needed",
		"sqlite://shop.db":          "links no SQLite driver",
	} {
		_, _, err := Open(url)
		if assert.ErrorContains(t, err, want, url) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestOpenConnectsToNothing(t *testing.T) {
	for url, want := range map[string]sqldb.Dialect{
		"MySQL://127.0.0.1:1/shop?pool=3":                  sqldb.MySQL,
		"mariadb://[::1]:1/shop?pool=3":                    sqldb.MySQL,
		"postgresql://127.0.0.1:1,127.0.0.1:2/shop?pool=3": sqldb.Postgres,
	} {
		db, dialect, err := Open(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, dialect)
		assert.Equal(t, 3, db.Stats().MaxOpenConnections)
		assert.Zero(t, db.Stats().OpenConnections)
		require.NoError(t, db.Close())
	}
}

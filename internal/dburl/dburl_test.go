package dburl_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// password has every delimiter of URLs and DSNs.
const password = "p@ss:/?#%+ &=(é)"

func open(t *testing.T, url string) *gorm.DB {
	t.Helper()
	db, err := dburl.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dburl.Close(db)) })
	return db
}

func scalar(t *testing.T, db *gorm.DB, query string) (value string) {
	t.Helper()
	require.NoError(t, db.Raw(query).Row().Scan(&value))
	return value
}

func assertDenied(t *testing.T, url string) {
	t.Helper()
	err := open(t, url).Exec("SELECT 1").Error
	assert.Equal(t, sqldb.Denied, sqldb.Classify(err), "%s: %v", url, err)
}

type event struct {
	ID   int
	Text string
	At   time.Time
}

func assertRoundTrip(t *testing.T, db *gorm.DB) {
	t.Helper()
	require.NoError(t, db.AutoMigrate(&event{}))
	in := event{Text: `'\? 账户`, At: time.Date(2030, 1, 2, 3, 4, 5, 0, time.FixedZone("", 8*3600))}
	require.NoError(t, db.Create(&in).Error)
	var out event
	require.NoError(t, db.Take(&out, in.ID).Error)
	assert.Equal(t, in.Text, out.Text)
	assert.WithinDuration(t, in.At, out.At, 0)
}

// serverCert can be read by the user that PostgreSQL runs as under root.
func serverCert(t *testing.T) *testserver.Cert {
	t.Helper()
	dir, err := os.MkdirTemp("", "cert")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	cert, err := testserver.WriteCert(dir)
	require.NoError(t, err)
	require.NoError(t, os.Chmod(cert.KeyFile, 0o600))
	if os.Geteuid() == 0 {
		const nobody = 65534
		for _, path := range []string{dir, cert.CertFile, cert.KeyFile} {
			require.NoError(t, os.Chown(path, nobody, nobody))
		}
	}
	return cert
}

func TestMySQLWithCredentialsAndTLS(t *testing.T) {
	t.Parallel()
	cert, stranger := serverCert(t), testserver.NewCert(t)
	d := testserver.Private(t, testserver.StartMySQL, testserver.SQLConfig{
		Args: []string{"--ssl-ca=" + cert.CertFile, "--ssl-cert=" + cert.CertFile, "--ssl-key=" + cert.KeyFile},
	}).Database()
	admin := open(t, d.URL())
	require.NoError(t, admin.Exec("CREATE USER shop IDENTIFIED BY ? REQUIRE X509", password).Error)
	require.NoError(t, admin.Exec("GRANT ALL ON *.* TO shop").Error)
	d.User, d.Password = "shop", password

	identity := "?ssl-cert=" + url.QueryEscape(cert.CertFile) + "&ssl-key=" + url.QueryEscape(cert.KeyFile)
	db := open(t, d.URL()+identity+"&ssl-ca="+url.QueryEscape(cert.CertFile)+"&sql_mode='ANSI_QUOTES,STRICT_ALL_TABLES'")
	assert.Equal(t, "ANSI_QUOTES,STRICT_ALL_TABLES", scalar(t, db, "SELECT @@sql_mode"))
	assertRoundTrip(t, db)

	assertDenied(t, d.URL())
	assertDenied(t, d.URL()+"?tls=true")
	assertDenied(t, d.URL()+identity+"&ssl-ca="+url.QueryEscape(stranger.CertFile))
}

func TestPostgresWithCredentialsAndTLS(t *testing.T) {
	t.Parallel()
	cert, stranger := serverCert(t), testserver.NewCert(t)
	d := testserver.Private(t, testserver.StartPostgres, testserver.SQLConfig{
		Args: []string{"--ssl=on", "--ssl-cert-file=" + cert.CertFile, "--ssl-key-file=" + cert.KeyFile},
	}).Database()
	admin, err := sqldb.Pool(open(t, d.URL()))
	require.NoError(t, err)
	_, err = admin.Exec("CREATE USER shop SUPERUSER PASSWORD '" + password + "'")
	require.NoError(t, err)
	d.User, d.Password = "shop", password
	trusting := func(mode string, c *testserver.Cert) string {
		return strings.Replace(d.URL(), "disable", mode, 1) + "&sslrootcert=" + url.QueryEscape(c.CertFile)
	}

	db := open(t, trusting("verify-full", cert)+"&application_name=my%20shop")
	assert.Equal(t, "true", scalar(t, db, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))
	assert.Equal(t, "my shop", scalar(t, db, "SHOW application_name"))
	assertRoundTrip(t, db)

	assertDenied(t, trusting("verify-full", stranger))
	assertDenied(t, trusting("verify-ca", stranger))
	d.Password = "wrong"
	assertDenied(t, d.URL())
	assert.Equal(t, "shop", scalar(t, open(t, d.URL()+"&password="+url.QueryEscape(password)), "SELECT current_user"))
}

func TestSQLiteIsDurableAndSharedByDefault(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, url := range map[string]string{
		"a b#é.db": "sqlite://" + dir + "/a b#é.db", "what?.db": "sqlite://" + dir + "/what%3F.db", "relative.db": "SQLite://relative.db",
	} {
		db := open(t, url)
		assertRoundTrip(t, db)
		assert.FileExists(t, filepath.Join(dir, name))
		assert.Equal(t, "wal", scalar(t, db, "PRAGMA journal_mode"))
		assert.Equal(t, "2", scalar(t, db, "PRAGMA synchronous"))
	}
	assert.Equal(t, "1", scalar(t, open(t, "sqlite://quick.db?_pragma=synchronous(NORMAL)"), "PRAGMA synchronous"))

	_, err := dburl.Open("sqlite://absent/shop.db")
	assert.ErrorContains(t, err, "unable to open")
}

func TestProcessesCreateAFileTogether(t *testing.T) {
	t.Parallel()
	url := "sqlite://" + filepath.Join(t.TempDir(), "new.db")
	var processes sync.WaitGroup
	for range 8 {
		processes.Go(func() {
			if db, err := dburl.Open(url); assert.NoError(t, err) {
				assert.NoError(t, dburl.Close(db))
			}
		})
	}
	processes.Wait()
}

// Package pool opens a connection pool from a URL. It links the MySQL and
// PostgreSQL drivers. For SQLite it uses the driver that the program has
// registered as "sqlite", because a second one of that name would panic.
package pool

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/tierlock/tierlock/internal/sqldb"
)

const (
	defaultSize = 16
	dialTimeout = 5 * time.Second
	// maxLifetime lets a pool follow a name that has moved to another server, and
	// is shorter than the idle limits of common proxies.
	maxLifetime = 4 * time.Minute
)

// Schemes returns the URL schemes that [Open] understands.
func Schemes() []string { return []string{"mysql", "mariadb", "postgres", "postgresql", "sqlite"} }

// Open returns a pool for the database at rawURL, without connecting. Its errors
// never hold a password.
//
//	mysql://user:password@host:3306/shop?tls=true
//	postgres://user:password@host:5432/shop?sslmode=verify-full
//	sqlite:///var/lib/shop.db
//	sqlite://relative/shop.db
//
// The parameter pool sets the most connections (16). MySQL takes the files
// ssl-ca, ssl-cert and ssl-key, which imply TLS, and socket. All other
// parameters go to the driver.
func Open(rawURL string) (*sql.DB, sqldb.Dialect, error) {
	u, params, err := parse(rawURL)
	if err != nil {
		return nil, "", err
	}
	size, err := strconv.Atoi(cmp.Or(take(params, "pool"), strconv.Itoa(defaultSize)))
	if err != nil || size < 1 {
		return nil, "", errors.New("database URL: pool must be a positive number")
	}

	var (
		dialect sqldb.Dialect
		open    func(*url.URL, url.Values) (*sql.DB, error)
	)
	switch u.Scheme {
	case "mysql", "mariadb":
		dialect, open = sqldb.MySQL, openMySQL
	case "postgres", "postgresql":
		dialect, open = sqldb.Postgres, openPostgres
	default:
		dialect, open = sqldb.SQLite, openSQLite
	}
	db, err := open(u, params)
	if err != nil {
		return nil, "", fmt.Errorf("%s URL: %w", dialect, err)
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxLifetime(maxLifetime)
	return db, dialect, nil
}

// parse repeats no part of a URL that it refuses: any of it may be a password.
func parse(rawURL string) (*url.URL, url.Values, error) {
	scheme, rest, ok := strings.Cut(rawURL, "://")
	scheme = strings.ToLower(scheme)
	if !ok || !slices.Contains(Schemes(), scheme) {
		return nil, nil, errors.New("database URL must start with mysql://, postgres:// or sqlite://")
	}
	malformed := errors.New("database URL is malformed; percent-encode any of @ / ? # % in its user name, password and parameters")

	u := &url.URL{Scheme: scheme}
	if scheme == "sqlite" {
		// A path has no host, and SQLite decodes it by itself.
		u.Opaque, u.RawQuery, _ = strings.Cut(rest, "?")
	} else {
		var err error
		// An @ after the host means that a password was cut short by a delimiter.
		if u, err = url.Parse(rawURL); err != nil || u.Fragment != "" || atAfterHost(rest) {
			return nil, nil, malformed
		}
	}
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, nil, malformed
	}
	return u, params, nil
}

func atAfterHost(s string) bool {
	end := strings.IndexAny(s, "/?#")
	return end >= 0 && strings.Contains(s[end:], "@")
}

// take removes a parameter and returns its value.
func take(params url.Values, name string) string {
	value := params.Get(name)
	params.Del(name)
	return value
}

func setDefault(params url.Values, name, value string) {
	if !params.Has(name) {
		params.Set(name, value)
	}
}

func openMySQL(u *url.URL, params url.Values) (*sql.DB, error) {
	database := strings.TrimPrefix(u.Path, "/")
	if database == "" {
		return nil, errors.New("no database is named, as in mysql://host/shop")
	}
	if params.Has("password") { // The driver would send it as a session variable, and the server quote it.
		return nil, errors.New("the password belongs before the host, as in mysql://user:password@host/shop")
	}
	tlsConfig, err := tlsFromFiles(take(params, "ssl-ca"), take(params, "ssl-cert"), take(params, "ssl-key"))
	if err != nil {
		return nil, err
	}
	socket := take(params, "socket")
	setDefault(params, "interpolateParams", "true") // one round trip for a statement, not two
	setDefault(params, "parseTime", "true")
	setDefault(params, "timeout", dialTimeout.String())

	// Only the parameters pass through a DSN, which has no quoting for the rest.
	// The driver splits some values at commas before it decodes them.
	query := strings.ReplaceAll(params.Encode(), "%2C", ",")
	config, err := mysql.ParseDSN("/?" + query)
	if err != nil {
		return nil, err
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Net, config.Addr, config.DBName = "tcp", u.Host, database
	if socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	config.TLS = tlsConfig // If nil, it is derived anew from the tls parameter, now for the right host.
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// tlsFromFiles returns nil if no file is named.
func tlsFromFiles(caFile, certFile, keyFile string) (*tls.Config, error) {
	if caFile == "" && certFile == "" && keyFile == "" {
		return nil, nil //nolint:nilnil // A nil *tls.Config is how drivers spell "none".
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, err := os.ReadFile(caFile) //nolint:gosec // The operator names the file.
		if err != nil {
			return nil, fmt.Errorf("ssl-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ssl-ca: no certificate in %s", caFile)
		}
	}
	if certFile != "" || keyFile != "" {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

func openPostgres(u *url.URL, params url.Values) (*sql.DB, error) {
	// The parser quotes the URL in its errors, so it sees no secret.
	password, _ := u.User.Password()
	password = cmp.Or(take(params, "password"), password)
	keyPassword := take(params, "sslpassword")
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	setDefault(params, "connect_timeout", strconv.Itoa(int(dialTimeout.Seconds())))
	u.RawQuery = strings.ReplaceAll(params.Encode(), "+", "%20") // libpq's URLs take + literally.

	config, err := pgx.ParseConfigWithOptions(u.String(), pgx.ParseConfigOptions{
		ParseConfigOptions: pgconn.ParseConfigOptions{GetSSLPassword: func(context.Context) string { return keyPassword }},
	})
	if err != nil {
		return nil, err
	}
	config.Password = cmp.Or(password, config.Password)
	return stdlib.OpenDB(*config), nil
}

func openSQLite(u *url.URL, params url.Values) (*sql.DB, error) {
	if u.Opaque == "" || strings.Contains(u.Opaque, ":memory:") || params.Get("mode") == "memory" {
		return nil, errors.New("a file is needed, as in sqlite:///var/lib/shop.db, because connections share no in-memory database")
	}
	if !slices.Contains(sql.Drivers(), "sqlite") {
		return nil, errors.New(`the program links no SQLite driver; add: import _ "modernc.org/sqlite"`)
	}
	// A transaction that starts as a reader cannot wait to become the writer.
	setDefault(params, "_txlock", "immediate")
	setDefault(params, "_time_format", "sqlite")
	setDefault(params, "_texttotime", "1")
	for _, pragma := range []string{"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)", "foreign_keys(1)"} {
		name, _, _ := strings.Cut(pragma, "(")
		if !slices.ContainsFunc(params["_pragma"], func(p string) bool { return strings.HasPrefix(p, name) }) {
			params.Add("_pragma", pragma)
		}
	}
	path := strings.ReplaceAll(u.Opaque, "#", "%23")
	if strings.HasPrefix(path, "/") {
		path = "//" + path
	}
	return sql.Open("sqlite", "file:"+path+"?"+params.Encode())
}

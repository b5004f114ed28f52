package testserver

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the driver "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
)

// The account, with all privileges, and the database that every SQL server has.
const (
	sqlUser     = "tierlock"
	sqlPassword = "open-sesame"
	sqlDatabase = "tierlock"
)

// SQLConfig describes a database server.
type SQLConfig struct {
	// Durable leaves the server to sync commits to disk, and gives it a cache of
	// 1 GB, as benchmarks need. Without it, commits survive Kill but not a crash
	// of the machine.
	Durable bool
	Args    []string // for example "--max-connections=20"
}

// SQL is a MySQL, MariaDB or PostgreSQL server.
type SQL struct {
	*Server
	scheme    string
	databases atomic.Int64
}

// Database returns the database that the server starts with.
func (s *SQL) Database() Database {
	return Database{Scheme: s.scheme, Addr: s.Addr(), User: sqlUser, Password: sqlPassword, Name: sqlDatabase}
}

// URL returns the URL of the database that the server starts with.
func (s *SQL) URL() string { return s.Database().URL() }

// CreateDatabase makes an empty database, which lasts as long as the server's data.
func (s *SQL) CreateDatabase() (Database, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	d := s.Database()
	d.Name = fmt.Sprintf("%s_%d", sqlDatabase, s.databases.Add(1))
	if err := s.Database().exec(ctx, "CREATE DATABASE "+d.Name); err != nil {
		return Database{}, s.explain(err)
	}
	return d, nil
}

// Fresh makes an empty database for one test.
func (s *SQL) Fresh(tb testing.TB) Database {
	tb.Helper()
	d, err := s.CreateDatabase()
	Check(tb, err)
	return d
}

// A Database says how to reach one database.
type Database struct {
	Scheme   string // "mysql" or "postgres"
	Addr     string
	User     string
	Password string
	Name     string
}

// Via returns the same database as reached through a proxy at addr.
func (d Database) Via(addr string) Database {
	d.Addr = addr
	return d
}

// URL returns mysql://user:password@host:port/name, or the same with postgres://
// and the query sslmode=disable.
func (d Database) URL() string {
	u := url.URL{Scheme: d.Scheme, User: url.UserPassword(d.User, d.Password), Host: d.Addr, Path: d.Name}
	if d.Scheme == "postgres" {
		u.RawQuery = "sslmode=disable"
	}
	return u.String()
}

// Driver returns the driver's name for [sql.Open].
func (d Database) Driver() string {
	if d.Scheme == "postgres" {
		return "pgx"
	}
	return "mysql"
}

// DSN returns the data source name for [sql.Open] or GORM. It always has a query,
// so a parameter can be appended after "&".
func (d Database) DSN() string {
	if d.Scheme == "postgres" {
		return d.URL()
	}
	return fmt.Sprintf("%s:%s@tcp(%s)/%s?parseTime=true", d.User, d.Password, d.Addr, d.Name)
}

func (d Database) exec(ctx context.Context, statement string) error {
	db, err := sql.Open(d.Driver(), d.DSN())
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statement)
	return err
}

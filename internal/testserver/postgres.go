package testserver

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

var postgresProgram = program{
	title:   "PostgreSQL",
	env:     "TIERLOCK_TEST_POSTGRES",
	places:  []string{"postgres", "/usr/lib/postgresql/*/bin/postgres", "/opt/homebrew/opt/postgresql*/bin/postgres"},
	install: "postgresql (Debian, Ubuntu, Homebrew)",
}

// StartPostgres starts PostgreSQL. It refuses to run as root, so root runs it as
// the user nobody, who must be able to reach the temporary folder.
func StartPostgres(c SQLConfig) (*SQL, error) {
	bin, err := postgresProgram.find()
	if err != nil {
		return nil, err
	}
	initdb, err := companion(bin, "initdb")
	if err != nil {
		return nil, err
	}

	db := &SQL{scheme: "postgres"}
	err = startServer("postgres", 1, func(s *Server) {
		db.Server = s
		if os.Geteuid() == 0 {
			const nobody = 65534
			s.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		// This is a crash too, with recovery at the next start. Unlike SIGKILL
		// it takes the child processes and the shared memory along.
		s.fatal = syscall.SIGQUIT
		s.prepare = func() error {
			password := filepath.Join(s.dir, "password")
			if err := errors.Join(os.WriteFile(password, []byte(sqlPassword), 0o600), os.Chmod(password, 0o644)); err != nil {
				return err
			}
			// The method "password" spares every connection SCRAM's round trips.
			return s.run(initdb, "--pgdata=.", "--username="+sqlUser, "--pwfile="+password, "--auth=password",
				"--encoding=UTF8", "--locale=C", "--no-sync")
		}
		s.argv = []string{
			bin, "-D", ".", "-h", loopback, "-p", s.ports[0].String(), "--unix-socket-directories=",
			"--max-connections=1000", "--dynamic-shared-memory-type=mmap",
		}
		if c.Durable {
			s.argv = append(s.argv, "--shared-buffers=1GB")
		} else {
			s.argv = append(s.argv, "--fsync=off", "--full-page-writes=off")
		}
		s.argv = append(s.argv, c.Args...)
		s.probe = func(ctx context.Context) error {
			const duplicateDatabase = "42P04"
			builtin := db.Database()
			builtin.Name = "postgres"
			err := builtin.exec(ctx, "CREATE DATABASE "+sqlDatabase)
			if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == duplicateDatabase {
				return nil
			}
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	return db, nil
}

package testserver

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

var mysqlProgram = program{
	title:   "MySQL or MariaDB",
	env:     "TIERLOCK_TEST_MYSQL",
	places:  []string{"mariadbd", "mysqld", "/usr/sbin/mariadbd", "/usr/sbin/mysqld"},
	install: "mariadb-server (Debian, Ubuntu) or mariadb (Homebrew)",
}

// mysqlAccount runs at every start, before the server takes clients.
const mysqlAccount = "CREATE DATABASE IF NOT EXISTS " + sqlDatabase + ";\n" +
	"CREATE USER IF NOT EXISTS " + sqlUser + " IDENTIFIED BY '" + sqlPassword + "';\n" +
	"GRANT ALL ON *.* TO " + sqlUser + " WITH GRANT OPTION;\n"

// StartMySQL starts MariaDB or MySQL, whichever it finds.
func StartMySQL(c SQLConfig) (*SQL, error) {
	bin, err := mysqlProgram.find()
	if err != nil {
		return nil, err
	}
	version, err := exec.Command(bin, "--no-defaults", "--version").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("testserver: %s --version: %w\n%s", bin, err, version)
	}
	install := []string{bin, "--no-defaults", "--initialize-insecure"}
	noSync := []string{"--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", "--innodb-flush-method=nosync", "--skip-log-bin"}
	if bytes.Contains(version, []byte("MariaDB")) {
		tool, err := companion(bin, "mariadb-install-db")
		if err != nil {
			return nil, err
		}
		install = []string{tool, "--no-defaults", "--skip-test-db", "--skip-name-resolve", "--auth-root-authentication-method=normal"}
		noSync = append(noSync, "--debug-no-sync")
	}

	db := &SQL{scheme: "mysql"}
	err = startServer("mysql", 1, func(s *Server) {
		db.Server = s
		account := filepath.Join(s.dir, "account.sql")
		// A server deletes the temporary tables that it finds at its start, so
		// two must never share a folder for them.
		folders := []string{"--datadir=" + s.dataDir(), "--tmpdir=" + s.dir}
		if os.Geteuid() == 0 {
			folders = append(folders, "--user=root") // a change of user would cancel the signal on the parent's death
		}
		s.prepare = func() error {
			if err := os.WriteFile(account, []byte(mysqlAccount), 0o600); err != nil {
				return err
			}
			return s.run(slices.Concat(install, folders, noSync)...)
		}
		s.argv = slices.Concat([]string{
			bin, "--no-defaults", "--bind-address=" + loopback, "--port=" + s.ports[0].String(),
			"--socket=mysql.sock", // relative, as a socket's path is limited to about 100 bytes
			"--init-file=" + account, "--skip-name-resolve", "--loose-mysqlx=OFF",
			"--character-set-server=utf8mb4", "--max-connections=1000",
		}, folders)
		if c.Durable {
			s.argv = append(s.argv, "--innodb-buffer-pool-size=1G")
		} else {
			s.argv = append(s.argv, noSync...)
		}
		s.argv = append(s.argv, c.Args...)
		s.probe = func(ctx context.Context) error { return db.Database().exec(ctx, "DO 1") }
	})
	if err != nil {
		return nil, err
	}
	return db, nil
}

package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/bench/internal/cputime"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
)

const probeTimeout = 20 * time.Second

func (s *Server) version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch s.Kind {
	case scenario.Etcd:
		metrics, err := s.etcdMetrics(ctx)
		return "etcd " + find(metrics, `server_version="([\d.]+)`), err
	case scenario.ZooKeeper:
		status, err := testserver.FourLetterWord(ctx, s.Hosts[0], "srvr")
		return "ZooKeeper " + find(status, `version: ([\d.]+)`), err
	case scenario.MySQL, scenario.Postgres, scenario.SQLite:
		return s.databaseVersion(ctx)
	default:
		info, err := s.redisInfo(ctx)
		if version := find(info, `valkey_version:([\d.]+)`); version != "" {
			return "Valkey " + version, err
		}
		return "Redis " + find(info, `redis_version:([\d.]+)`), err
	}
}

func (s *Server) databaseVersion(ctx context.Context) (string, error) {
	db, err := dburl.Open(s.URL)
	if err != nil {
		return "", err
	}
	product, query := "MySQL", "SELECT version()"
	if s.Kind == scenario.SQLite {
		product, query = "SQLite", "SELECT sqlite_version()"
	}
	var text string
	err = errors.Join(db.WithContext(ctx).Raw(query).Scan(&text).Error, dburl.Close(db))
	if other := find(text, `(MariaDB|PostgreSQL)`); other != "" {
		product = other
	}
	return product + " " + find(text, `(\d+\.[\d.]+)`), err
}

// Usage is what a server has spent since it started.
type Usage struct {
	CPU time.Duration
	// Reads counts reads from clients' sockets. For one caller, that is round trips.
	Reads int64
}

// Usage reports the CPU time of a server that the set has started, over all its
// processes, and the reads of a single Redis. What it cannot tell is zero.
func (s *Server) Usage(ctx context.Context) (usage Usage, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for _, server := range s.processes {
		var children []int
		if s.Kind == scenario.Postgres { // It has a process for each connection.
			if children, err = cputime.Children(server.PID()); err != nil {
				return usage, err
			}
		}
		usage.CPU += cputime.Of(append(children, server.PID())...)
	}
	if s.Kind != scenario.Redis {
		return usage, nil
	}
	info, err := s.redisInfo(ctx)
	if err != nil {
		return usage, err
	}
	usage.Reads, err = strconv.ParseInt(find(info, `total_reads_processed:(\d+)`), 10, 64)
	return usage, err
}

func (s *Server) redisInfo(ctx context.Context) (string, error) {
	client := goredis.NewClient(&goredis.Options{Addr: s.Hosts[0]})
	info, err := client.Info(ctx).Result()
	return info, errors.Join(err, client.Close())
}

func (s *Server) etcdMetrics(ctx context.Context) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.Hosts[0]+"/metrics", nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("etcd's /metrics answered %s", response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// find returns what the group in pattern matches in text, if anything.
func find(text, pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

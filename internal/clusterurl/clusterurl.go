// Package clusterurl reads the URL of a cluster of servers:
//
//	scheme[+tls]://[user:password@]host[:port][,host[:port]…][/path][?ca=FILE&cert=FILE&key=FILE]
//
// Its errors never quote the URL, or any part that a mistyped password could end up in.
package clusterurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/tierlock/tierlock/tiered"
)

// tlsSuffix turns a scheme into the one that asks for TLS.
const tlsSuffix = "+tls"

// A Cluster is what a URL says.
type Cluster struct {
	// Hosts all have a port.
	Hosts          []string
	User, Password string
	// Path is empty, or starts with a slash and does not end in one.
	Path string
	// TLS is nil for plain text.
	TLS *tls.Config
}

// Parse reads a URL of the given scheme, and the certificate files that it names.
func Parse(raw, scheme string, defaultPort int) (Cluster, error) {
	given, rest, _ := strings.Cut(strings.TrimSpace(raw), "://")
	given, secure := strings.CutSuffix(strings.ToLower(given), tlsSuffix)
	if given != scheme {
		return Cluster{}, fmt.Errorf("the URL must start with %s:// or %[1]s%s://", scheme, tlsSuffix)
	}
	u, hosts, err := Split(rest)
	if err != nil {
		return Cluster{}, err
	}
	c := Cluster{User: u.User.Username(), Path: strings.TrimRight(u.Path, "/")}
	c.Password, _ = u.User.Password()
	if (c.User == "") != (c.Password == "") {
		return Cluster{}, errors.New("the URL must have both a user and a password, or neither")
	}
	if c.Hosts, err = Hosts(hosts, defaultPort); err != nil {
		return Cluster{}, err
	}
	if c.TLS, err = parseTLS(u.RawQuery, secure); err != nil {
		return Cluster{}, err
	}
	return c, nil
}

// Split reads what follows a URL's "://". net/url knows no lists of hosts, so these come
// apart from the URL, and unchecked.
func Split(rest string) (*url.URL, []string, error) {
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	u, err := url.Parse("//" + rest[:start] + "host" + rest[end:])
	if err != nil || u.Fragment != "" || strings.Contains(rest[end:], "@") {
		return nil, nil, errors.New("the URL is malformed; percent-encode special characters in the user, password and path")
	}
	return u, strings.Split(rest[start:end], ","), nil
}

// Driver returns the driver for a scheme and its TLS variant.
func Driver[B tiered.Backend](scheme string, open func(name, url string) (B, error)) tiered.Driver {
	return tiered.Driver{
		Schemes: []string{scheme, scheme + tlsSuffix},
		Open: func(name, url string) (tiered.Backend, error) {
			backend, err := open(name, url)
			if err != nil {
				return nil, err
			}
			return backend, nil
		},
	}
}

// Hosts checks a list of host[:port], and fills in the missing ports.
func Hosts(list []string, defaultPort int) ([]string, error) {
	if len(list) == 0 {
		return nil, errors.New("no server is given")
	}
	hosts := make([]string, len(list))
	for i, h := range list {
		if !strings.Contains(h, ":") || strings.HasSuffix(h, "]") {
			h += ":" + strconv.Itoa(defaultPort)
		}
		host, port, err := net.SplitHostPort(h)
		n, _ := strconv.Atoi(port)
		if err != nil || host == "" || strings.ContainsAny(host, " ,/@") || n < 1 || n > 65535 {
			return nil, fmt.Errorf("server %d is not of the form host or host:port", i+1)
		}
		hosts[i] = h
	}
	return hosts, nil
}

func parseTLS(rawQuery string, secure bool) (*tls.Config, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters are malformed")
	}
	for name := range query {
		if name != "ca" && name != "cert" && name != "key" {
			return nil, errors.New("the URL has an unknown parameter; the known ones are ca, cert and key")
		}
		if !secure {
			return nil, fmt.Errorf("the parameter %s needs a scheme that ends in %s", name, tlsSuffix)
		}
	}
	if !secure {
		return nil, nil //nolint:nilnil // No configuration means plain text, as in net/http.
	}
	return TLS(query)
}

// TLS reads the certificate files that the parameters ca, cert and key name.
func TLS(query url.Values) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if query.Has("ca") {
		pem, err := os.ReadFile(query.Get("ca"))
		if err != nil {
			return nil, fmt.Errorf("parameter ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("parameter ca: %s holds no PEM certificate", query.Get("ca"))
		}
	}
	if query.Has("cert") || query.Has("key") {
		pair, err := tls.LoadX509KeyPair(query.Get("cert"), query.Get("key"))
		if err != nil {
			return nil, fmt.Errorf("parameters cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

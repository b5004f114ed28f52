package clusterurl_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/clusterurl"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestParse(t *testing.T) {
	for raw, want := range map[string]clusterurl.Cluster{
		"etcd://a":                   {Hosts: []string{"a:2379"}},
		"ETCD://a:1,b,[::1],[::2]:2": {Hosts: []string{"a:1", "b:2379", "[::1]:2379", "[::2]:2"}},
		"etcd://a/":                  {Hosts: []string{"a:2379"}},
		"etcd://a/x/y%20z/\r\n":      {Hosts: []string{"a:2379"}, Path: "/x/y z"},
		"etcd://u:p%2F%3F@a,b/x":     {Hosts: []string{"a:2379", "b:2379"}, User: "u", Password: "p/?", Path: "/x"},
		"etcd://u:p@ss,1@a":          {Hosts: []string{"a:2379"}, User: "u", Password: "p@ss,1"},
	} {
		got, err := clusterurl.Parse(raw, "etcd", 2379)
		require.NoError(t, err, raw)
		require.Equal(t, want, got, raw)
	}
}

func TestErrorsNameTheCauseAndHideThePassword(t *testing.T) {
	cert := testserver.NewCert(t)
	for raw, cause := range map[string]string{
		"":                                  "must start with etcd://",
		"redis://u:hunter2@a":               "must start with etcd://",
		"etcd://":                           "server 1",
		"etcd://u:hunter2":                  "server 1",
		"etcd://u:hunter2@a,":               "server 2",
		"etcd://u:hunter2@a:65536":          "server 1",
		"etcd://hunter2@a":                  "both a user and a password",
		"etcd://u:1/hunter2@a":              "percent-encode",
		"etcd://u:1?hunter2@a":              "percent-encode",
		"etcd://u:1#hunter2@a":              "percent-encode",
		"etcd://u:%hunter2@a":               "percent-encode",
		"etcd://a?hunter2":                  "unknown parameter",
		"etcd://a?ca=x":                     "+tls",
		"etcd+tls://a?ca=missing":           "parameter ca",
		"etcd+tls://a?cert=missing":         "parameters cert and key",
		"etcd+tls://a?ca=" + cert.KeyFile:   "no PEM certificate",
		"etcd+tls://a?cert=" + cert.KeyFile: "parameters cert and key",
	} {
		_, err := clusterurl.Parse(raw, "etcd", 2379)
		require.ErrorContains(t, err, cause, raw)
		require.NotContains(t, err.Error(), "hunter2", raw)
	}
}

func TestTLS(t *testing.T) {
	cert := testserver.NewCert(t)
	files := url.Values{"ca": {cert.CertFile}, "cert": {cert.CertFile}, "key": {cert.KeyFile}}
	c, err := clusterurl.Parse("etcd+TLS://a?"+files.Encode(), "etcd", 2379)
	require.NoError(t, err)
	require.True(t, c.TLS.RootCAs.Equal(cert.Config().RootCAs))
	require.Len(t, c.TLS.Certificates, 1)

	c, err = clusterurl.Parse("etcd+tls://a", "etcd", 2379)
	require.NoError(t, err)
	require.Nil(t, c.TLS.RootCAs, "the system's authorities")
}

package database

import (
	"crypto/tls"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests in this file only parse. They connect to nothing.

func TestWhatWouldBeLessSafeThanTheURLAsksIsRefused(t *testing.T) {
	t.Parallel()
	for query, want := range map[string]string{
		"sslmode=verify-full&sslcrl=revoked.pem": "revocation lists",
		"sslmode=require&sslcrldir=revoked":      "revocation lists",
		"gssencmode=require":                     "sslmode=verify-full instead",
		"host=/run/none&requirepeer=postgres":    "who owns a socket",
		"sslmode=prefer&requiressl=1":            "sslmode=require instead",
		"scram_client_key=hunter2":               "give a password",
		"replication=database":                   "remove replication",
		"ssl_max_protocol_version=TLSv1.1":       "use TLSv1.2 or TLSv1.3",
		"ssl_min_protocol_version=TLSv9":         "use TLSv1.2 or TLSv1.3",
		"keepalives_idle=hunter2":                "keepalives_idle in --database",
		"hostaddr=hunter2":                       "one IP address for each host",
	} {
		_, err := parseURL("postgres://u:hunter2@db.invalid/shop?" + query)
		require.ErrorContains(t, err, want, query)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTLSParametersApplyToEveryHost(t *testing.T) {
	t.Parallel()
	cfg, err := parseURL("postgres://a.invalid,b.invalid/shop?sslmode=verify-full&ssl_min_protocol_version=TLSv1.3&hostaddr=127.0.0.1,::1")
	require.NoError(t, err)
	require.Len(t, targets(cfg), 2)
	for i, target := range targets(cfg) {
		assert.EqualValues(t, tls.VersionTLS13, target.TLSConfig.MinVersion)
		assert.Equal(t, []string{"a.invalid", "b.invalid"}[i], target.TLSConfig.ServerName, "the certificate is checked against the name")
		ips, err := cfg.LookupFunc(t.Context(), target.Host)
		require.NoError(t, err)
		assert.Equal(t, []string{"127.0.0.1", "::1"}[i:i+1], ips)
	}
}

func TestASocketIsNamedInEitherWay(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"postgres://%2Frun%2Fnone/shop?keepalives=1", "postgres:///shop?host=/run/none&sslmode=require&sslcrl=unused"} {
		cfg, err := parseURL(address)
		require.NoError(t, err)
		assert.Equal(t, "/run/none", cfg.Host)
	}
}

func FuzzURL(f *testing.F) {
	for _, seed := range []string{
		"db.invalid/shop", "a.invalid:1,[::1]:2/shop?hostaddr=,::1&", "/shop?hostaddr=127.0.0.1&sslmode=require", "db.invalid/shop?user=me@corp",
		"db.invalid/?keepalives=0&keepalives_count=3&gssencmode=disable&ssl_min_protocol_version=TLSv1&requiressl=0",
	} {
		f.Add(seed, "p@ss/w?rd#%")
	}
	clientOnly := append([]string{"hostaddr", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "gssencmode", "requiressl",
		"sslcrl", "sslcrldir", "requirepeer", "replication", "ssl_min_protocol_version", "ssl_max_protocol_version"}, ignoredParameters...)
	f.Fuzz(func(t *testing.T, rest, password string) {
		decoded, _ := url.PathUnescape(rest)
		if slices.ContainsFunc([]string{"pass", "service", "cert", "sslkey"}, func(s string) bool { return strings.Contains(decoded+rest, s) }) {
			return // these name files to read, or another password
		}
		password = "hunter2" + password
		cfg, err := parseURL("postgres://" + url.UserPassword("u", password).String() + "@" + rest)
		if err != nil {
			require.NotContains(t, err.Error(), "hunter2")
			require.Contains(t, err.Error(), "--database")
			return
		}
		require.Equal(t, password, cfg.Password)
		require.Equal(t, "UTF8", cfg.RuntimeParams["client_encoding"])
		for _, name := range clientOnly {
			require.NotContains(t, cfg.RuntimeParams, name, "the server would refuse it")
		}
		for _, target := range targets(cfg) {
			require.True(t, !encrypted(target) || target.TLSConfig.MinVersion >= tls.VersionTLS12)
		}
	})
}

func TestAURLInBase64IsRefusedAndNotShown(t *testing.T) {
	t.Parallel()
	_, err := Open(t.Context(), Config{URL: base64.StdEncoding.EncodeToString([]byte("postgresql://shop:hunter2@db.invalid/shop?sslmode=require"))})
	require.EqualError(t, err, "--database is a PostgreSQL URL in base64: decode it")
}

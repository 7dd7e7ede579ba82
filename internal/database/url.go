package database

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// The parser's own error quotes the URL, password and all, so it is not passed on.
var errInvalidURL = errors.New("--database is not a valid PostgreSQL URL: write postgres://user:password@host:port/name, " +
	"percent-encode @ / ? # and % in its parts, and check the options and the files they name")

// ignoredParameters are those of libpq that make no difference to us. We need
// the primary among the hosts, and use no compression, GSSAPI or OAuth.
var ignoredParameters = []string{
	"load_balance_hosts", "sslcompression", "sslkeylogfile", "gsslib", "gssdelegation",
	"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope",
}

// parseURL reads a postgres:// URL as libpq, and so psql, does. pgx knows most of libpq's
// parameters, and would send the others to the server, which refuses them as unknown settings.
func parseURL(address string) (*pgx.ConnConfig, error) {
	cfg, err := pgx.ParseConfig(address)
	if err != nil || strayAtSign(address) {
		return nil, errInvalidURL
	}
	if cfg.RuntimeParams["requiressl"] == "1" && slices.ContainsFunc(targets(cfg), unencrypted) {
		return nil, errors.New("--database has the obsolete requiressl=1: write sslmode=require instead")
	}
	if cfg.RuntimeParams["hostaddr"] != "" {
		if cfg, err = useHostAddresses(address, cfg.RuntimeParams["hostaddr"]); err != nil {
			return nil, err
		}
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
	// After a failover the old primary may answer as a standby, and the pool would keep it for good.
	cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	cfg.RuntimeParams["application_name"] = cmp.Or(cfg.RuntimeParams["application_name"], cfg.RuntimeParams["fallback_application_name"], "payonce")
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	for _, name := range append([]string{"requiressl", "hostaddr", "fallback_application_name"}, ignoredParameters...) {
		take(cfg, name)
	}
	for _, apply := range []func(*pgx.ConnConfig) error{refuseUnsupported, limitTLSVersions, setKeepAlives} {
		if err := apply(cfg); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

// take returns a parameter, and keeps it from being sent to the server.
func take(cfg *pgx.ConnConfig, name string) string {
	value := cfg.RuntimeParams[name]
	delete(cfg.RuntimeParams, name)
	return strings.ToLower(strings.TrimSpace(value))
}

// strayAtSign finds a password with an unescaped @ or / in it. A part of it
// would be taken for the user, host, port or database, which errors name.
func strayAtSign(address string) bool {
	rest := strings.TrimPrefix(address, "postgres://")
	if at := strings.IndexAny(rest, "@/"); at >= 0 && rest[at] == '@' {
		if user, _, _ := strings.Cut(rest[:at], ":"); strings.Contains(user, "?") {
			return true
		}
		rest = rest[at+1:]
	}
	beforeQuery, _, _ := strings.Cut(rest, "?")
	return strings.Contains(beforeQuery, "@")
}

// targets lists the ways to connect, in the order in which they are tried.
func targets(cfg *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: cfg.Host, Port: cfg.Port, TLSConfig: cfg.TLSConfig}}, cfg.Fallbacks...)
}

func onSocket(target *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(target.Host, target.Port)
	return network == "unix"
}

func encrypted(target *pgconn.FallbackConfig) bool   { return target.TLSConfig != nil }
func unencrypted(target *pgconn.FallbackConfig) bool { return !encrypted(target) && !onSocket(target) }

// refuseUnsupported refuses what we cannot do, where going on without it would be less safe than the URL asks.
func refuseUnsupported(cfg *pgx.ConnConfig) error {
	usesTLS, usesSocket := slices.ContainsFunc(targets(cfg), encrypted), slices.ContainsFunc(targets(cfg), onSocket)
	switch {
	case take(cfg, "sslcrl")+take(cfg, "sslcrldir") != "" && usesTLS:
		return errors.New("--database has sslcrl or sslcrldir, but payonce cannot check revocation lists: " +
			"remove it, and give sslrootcert only certificates that you trust")
	case !slices.Contains([]string{"", "disable", "prefer"}, take(cfg, "gssencmode")):
		return errors.New("--database has a gssencmode that needs GSSAPI encryption, which payonce lacks: use sslmode=verify-full instead")
	case take(cfg, "requirepeer") != "" && usesSocket:
		return errors.New("--database has requirepeer, but payonce cannot check who owns a socket: " +
			"remove it, and keep the socket in a folder that only the server's user can write to")
	case take(cfg, "scram_client_key")+take(cfg, "scram_server_key") != "":
		return errors.New("--database has scram_client_key or scram_server_key, which payonce cannot use: give a password instead")
	case !slices.Contains([]string{"", "0", "off", "false", "no"}, take(cfg, "replication")):
		return errors.New("--database asks for a replication connection, which cannot run our statements: remove replication from it")
	}
	return nil
}

func limitTLSVersions(cfg *pgx.ConnConfig) error {
	// Go's own minimum is TLS 1.2, and an older one in the URL does not lower it.
	versions := map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}
	least, leastKnown := versions[take(cfg, "ssl_min_protocol_version")]
	most, mostKnown := versions[take(cfg, "ssl_max_protocol_version")]
	least = max(least, tls.VersionTLS12)
	if !leastKnown || !mostKnown || most != 0 && most < least {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version in --database allow no TLS version that payonce has: use TLSv1.2 or TLSv1.3")
	}
	for _, target := range targets(cfg) {
		if encrypted(target) {
			target.TLSConfig.MinVersion, target.TLSConfig.MaxVersion = least, most
		}
	}
	return nil
}

func setKeepAlives(cfg *pgx.ConnConfig) (err error) {
	number := func(name, fallback string) int {
		n, bad := strconv.ParseInt(cmp.Or(take(cfg, name), fallback), 10, 32)
		if bad != nil {
			err = fmt.Errorf("%s in --database is not a whole number: correct it", name)
		}
		return int(n)
	}
	// Zero stands for Go's default.
	dialer := &net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   number("keepalives", "1") != 0,
		Idle:     time.Duration(number("keepalives_idle", "0")) * time.Second,
		Interval: time.Duration(number("keepalives_interval", "0")) * time.Second,
		Count:    number("keepalives_count", "0"),
	}}
	cfg.DialFunc = dialer.DialContext
	return err
}

// useHostAddresses applies hostaddr, which gives each host's IP address. A host's
// name then serves only to check its certificate and to find its password.
func useHostAddresses(address, list string) (*pgx.ConnConfig, error) {
	address = strings.TrimSuffix(address, "&") + "&"
	if !strings.Contains(address, "?") { // the list came from a service file
		address = strings.TrimSuffix(address, "&") + "?"
	}
	plain, err := pgx.ParseConfig(address + "sslmode=disable") // which has one target for each host
	if err != nil {
		return nil, errInvalidURL
	}
	hosts, ips := targets(plain), strings.Split(list, ",")
	if len(hosts) == 1 { // it may be the default host, which stands for none
		hosts = slices.Repeat(hosts, len(ips))
	}
	errAddresses := errors.New("hostaddr in --database does not give one IP address for each host: correct it")
	if len(hosts) != len(ips) {
		return nil, errAddresses
	}
	names, known := make([]string, len(hosts)), map[string][]string{}
	for i, ip := range ips {
		if names[i] = hosts[i].Host; ip == "" {
			continue
		}
		if _, err := netip.ParseAddr(ip); err != nil {
			return nil, errAddresses
		}
		if onSocket(hosts[i]) {
			names[i] = ip
		}
		known[names[i]] = append(known[names[i]], ip)
	}

	cfg, err := pgx.ParseConfig(address + "host=" + strings.ReplaceAll(url.QueryEscape(strings.Join(names, ",")), "+", "%20"))
	if err != nil {
		return nil, errInvalidURL
	}
	lookUp := cfg.LookupFunc
	cfg.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if ips, ok := known[host]; ok {
			return ips, nil
		}
		return lookUp(ctx, host)
	}
	return cfg, nil
}

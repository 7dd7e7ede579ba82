package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

const repository = "../.."

// parts is Kafka and a database, each behind a proxy. SQLite is a file, and has none.
type parts struct {
	brokers []string
	kafka   *proxy.Proxy

	// Set for real parts only.
	dir                   string
	sql                   *proxy.Proxy
	postgres, postgresVia string
	standby               string // where `parts.sh standby` would listen
}

func (p *parts) real() bool { return p.dir != "" }

// advertised makes the embedded broker tell its clients to come through the proxy.
type advertised struct {
	net.Listener
	addr net.Addr
}

func (a advertised) Addr() net.Addr { return a.addr }

func startEmbeddedParts(t *testing.T) *parts {
	p := &parts{kafka: proxy.New(proxy.Kafka)}
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	outer, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p.kafka.Forward(outer, inner.Addr().String())
	p.brokers = []string{outer.Addr().String()}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second),
		kfake.ListenFn(func(_, _ string) (net.Listener, error) { return advertised{inner, outer.Addr()}, nil }))
	require.NoError(t, err)
	t.Cleanup(func() {
		p.kafka.Close()
		cluster.Close()
	})
	return p
}

// startRealParts starts brokers and PostgreSQL that are this test's own, and keeps their logs in logs.
// The part, "all" or "kafka", and the settings are those of scripts/parts.sh.
func startRealParts(t *testing.T, part string, brokers int, logs string, settings ...string) *parts {
	// Not t.TempDir: under root, PostgreSQL runs as another user, who must be able to get in.
	dir, err := os.MkdirTemp("", "payonce-parts-")
	require.NoError(t, err)
	kafkaPort, proxyPort, postgresPort := freePorts(t, 9), freePorts(t, 3), freePorts(t, 2)
	p := &parts{dir: dir, kafka: proxy.New(proxy.Kafka), sql: proxy.New(proxy.Stream), postgres: loopback(postgresPort), standby: loopback(postgresPort + 1)}
	t.Cleanup(func() {
		p.kafka.Close()
		p.sql.Close()
		p.keepLogs(t, logs)
		require.NoError(t, errors.Join(p.script(nil, "clean"), os.RemoveAll(dir)))
	})
	for i := range brokers {
		listener, err := net.Listen("tcp", loopback(proxyPort+i))
		require.NoError(t, err)
		p.kafka.Forward(listener, loopback(kafkaPort+i))
		p.brokers = append(p.brokers, listener.Addr().String())
	}
	p.postgresVia, err = p.sql.Listen(p.postgres)
	require.NoError(t, err)
	require.NoError(t, p.script(append([]string{
		fmt.Sprint("PARTS_BROKERS=", brokers), fmt.Sprint("PARTS_KAFKA_PORT=", kafkaPort),
		fmt.Sprint("PARTS_ADVERTISED_PORT=", proxyPort), fmt.Sprint("PARTS_POSTGRES_PORT=", postgresPort),
	}, settings...), "start", part))
	return p
}

func (p *parts) script(settings []string, args ...string) error {
	env := append(child.EnvironWithout("PARTS_DIR", "PARTS_BROKERS", "PARTS_KAFKA_", "PARTS_ADVERTISED_PORT", "PARTS_POSTGRES_PORT"), "PARTS_DIR="+p.dir)
	return testenv.RunParts(append(env, settings...), args...)
}

// killBrokers sends the signals itself. The script would take longer than a broker needs to finish a transaction.
func (p *parts) killBrokers() error {
	for i := range p.brokers {
		text, err := os.ReadFile(filepath.Join(p.dir, fmt.Sprint("kafka-", i+1), "pid"))
		if err != nil {
			return err
		}
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return err
		}
		broker, err := os.FindProcess(pid)
		if err == nil {
			err = broker.Kill()
		}
		if err != nil {
			return err
		}
	}
	return p.script(nil, "kill", "kafka") // waits for them to end
}

// skippedMarkers counts the times that a coordinator has logged that it left a transaction marker out (KAFKA-20734).
func (p *parts) skippedMarkers() (n int) {
	files, _ := filepath.Glob(filepath.Join(p.dir, "kafka-*", "log*"))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		n += bytes.Count(content, []byte("likely deleted already and hence can be skipped"))
	}
	return n
}

func (p *parts) keepLogs(t *testing.T, logs string) {
	files, _ := filepath.Glob(filepath.Join(p.dir, "*", "log*"))
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err == nil {
			err = os.WriteFile(filepath.Join(logs, filepath.Base(filepath.Dir(file))+"."+filepath.Base(file)), content, 0o644)
		}
		if err != nil {
			t.Log("could not keep a log:", err)
		}
	}
}

// newDatabase returns the --database of an empty one.
func (p *parts) newDatabase(t *testing.T, name string) string {
	if !p.real() {
		return filepath.Join(t.TempDir(), "payonce.db")
	}
	address := url.URL{Scheme: "postgres", User: url.User("payonce"), Host: p.postgres, Path: "payonce", RawQuery: "sslmode=disable"}
	conn, err := pgx.Connect(t.Context(), address.String())
	require.NoError(t, err)
	defer conn.Close(context.Background())
	_, err = conn.Exec(t.Context(), "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
	require.NoError(t, err)
	address.Host, address.Path = p.postgresVia, name
	return address.String()
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

var portsGiven sync.Map

// freePorts returns the first of n free ports in a row. They lie below the range that the system
// hands out, so that no outgoing connection takes one while its process is down.
func freePorts(t *testing.T, n int) int {
search:
	for range 1000 {
		first := 10000 + rand.N(22000)
		for port := first; port < first+n; port++ {
			if _, given := portsGiven.LoadOrStore(port, true); given {
				continue search
			}
			listener, err := net.Listen("tcp", loopback(port))
			if err != nil {
				continue search
			}
			_ = listener.Close()
		}
		return first
	}
	t.Fatalf("found no %d free ports in a row", n)
	return 0
}

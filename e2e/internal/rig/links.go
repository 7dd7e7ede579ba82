package rig

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"net"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/internal/testenv"
)

// Link is a TCP proxy in front of a part.
type Link struct {
	// Flag sends a process through it.
	Flag string

	t     testing.TB
	proxy *proxy.Proxy
}

func (p *Pipeline) newLink(protocol proxy.Protocol) *Link {
	link := &Link{t: p.t, proxy: proxy.New(protocol)}
	p.t.Cleanup(link.proxy.Close)
	return link
}

// Down ends every connection and refuses new ones, until up is called.
func (l *Link) Down() (up func()) {
	l.proxy.Refuse(true)
	l.proxy.Cut()
	return func() { l.proxy.Refuse(false) }
}

// HoldCommit traps the commit of the next Kafka transaction that writes a record of the order.
// Other commits pass, since a relay can send a heartbeat at any time. Call the result to wait for it.
func (l *Link) HoldCommit(stage proxy.Stage, o *Order) func() *proxy.Caught {
	// Only the order API's answer brings the id of an order that is yet to be placed. Its event has its customer.
	mark, writer := cmp.Or(o.ID, o.CustomerID), ""
	trap := l.proxy.Trap(stage, func(r proxy.Request) bool {
		if r.Key == kmsg.Produce.Int16() && r.Contains(mark) {
			writer = r.TransactionalID()
		}
		return r.Key == kmsg.EndTxn.Int16() && writer != "" && r.TransactionalID() == writer
	})
	return func() *proxy.Caught {
		l.t.Helper()
		ctx, cancel := context.WithTimeout(l.t.Context(), testenv.Patience)
		defer cancel()
		caught, err := trap.Wait(ctx)
		require.NoError(l.t, err, "waiting for a commit")
		return caught
	}
}

// RegistryLink is a link to the schema registry.
func (p *Pipeline) RegistryLink() *Link { return p.linkTo("--registry=", p.Registry) }

func (p *Pipeline) linkTo(flag, target string) *Link {
	p.t.Helper()
	link := p.newLink(proxy.Stream)
	address, err := url.Parse(target)
	require.NoError(p.t, err)
	address.Host, err = link.proxy.Listen(address.Host)
	require.NoError(p.t, err)
	link.Flag = flag + address.String()
	return link
}

// KafkaLink is a link to every broker. Brokers tell clients where to connect next, so it puts its
// own addresses into their answers; the cluster needs no setting for that.
func (p *Pipeline) KafkaLink() *Link {
	p.t.Helper()
	brokers, err := p.admin.ListBrokers(p.t.Context())
	require.NoError(p.t, err)
	link := p.newLink(proxy.Kafka)
	ports := make([][2][]byte, len(brokers))
	var seeds []string
	for i, broker := range brokers {
		if broker.Host != "127.0.0.1" {
			p.t.Skipf("a proxy can stand in only for brokers that advertise 127.0.0.1, not %s", broker.Host)
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(p.t, err)
		onWire := func(port int) []byte { return binary.BigEndian.AppendUint32([]byte(broker.Host), uint32(port)) }
		ports[i] = [2][]byte{onWire(int(broker.Port)), onWire(listener.Addr().(*net.TCPAddr).Port)}
		link.proxy.Forward(readdressing{listener, ports}, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
		seeds = append(seeds, listener.Addr().String())
	}
	link.Flag = "--brokers=" + strings.Join(seeds, ",")
	return link
}

type readdressing struct {
	net.Listener
	replacements [][2][]byte // old and new, of one length
}

func (l readdressing) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return readdressed{conn, l.replacements}, err
}

type readdressed struct {
	net.Conn
	replacements [][2][]byte
}

// Write gets one whole answer at a time from the proxy.
func (c readdressed) Write(answer []byte) (int, error) {
	for _, r := range c.replacements {
		answer = bytes.ReplaceAll(answer, r[0], r[1])
	}
	return c.Conn.Write(answer)
}

// DatabaseSwitch returns a flag for the processes that are to lose their database, and the switch.
// PostgreSQL becomes unreachable. SQLite is a file, so another program keeps it locked.
func (p *Pipeline) DatabaseSwitch() (flag string, down func() (up func())) {
	p.t.Helper()
	if testenv.RealDatabase() {
		link := p.linkTo("--database=", p.Database)
		return link.Flag, link.Down
	}
	return "--database=" + p.Database, p.lockSQLite
}

func (p *Pipeline) lockSQLite() (unlock func()) {
	p.t.Helper()
	db, err := sql.Open(sqlite.DriverName, p.Database)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	testenv.Eventually(p.t, "SQLite's write lock", func() bool {
		_, err := db.ExecContext(p.t.Context(), "BEGIN IMMEDIATE")
		return err == nil
	})
	return func() { require.NoError(p.t, db.Close()) }
}

// Pause freezes a process at a moment when it does not hold SQLite's one write lock,
// which would freeze all the others with it.
func (p *Pipeline) Pause(process *Process) {
	p.t.Helper()
	if !testenv.RealDatabase() {
		defer p.lockSQLite()()
	}
	process.Pause()
}

// DeadEnd is an address at which every connection is closed at once.
func DeadEnd(t testing.TB) string {
	t.Helper()
	refuser := proxy.New(proxy.Stream)
	t.Cleanup(refuser.Close)
	refuser.Refuse(true)
	address, err := refuser.Listen("")
	require.NoError(t, err)
	return address
}

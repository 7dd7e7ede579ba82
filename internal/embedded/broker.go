// Package embedded runs a Kafka broker and a Schema Registry inside the
// process, so that the demo and the tests need only Go. Both speak the real
// protocols to any client, and neither is meant for production.
//
// Given a folder, what either has acknowledged survives kill -9. The broker may
// then keep a transaction's records without its offsets, so an event can repeat.
package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// segmentBytes is small because space is freed a whole segment at a time.
const segmentBytes = 4 << 20

// BrokerConfig says where a broker listens and keeps its data.
type BrokerConfig struct {
	Listen string // a loopback host:port; "" picks a free port
	Dir    string // "" keeps everything in memory
}

// Broker is a Kafka cluster of one node. It creates no topic by itself. It keeps
// the newest 16 MiB of each partition, and all that a group has yet to read. When
// unread records take 256 MiB more than that, their partitions hold writes back.
type Broker struct {
	cluster *kfake.Cluster
	addr    string
	bootID  string
	disk    *diskGuard
	close   func()
}

// StartBroker returns a broker that is accepting connections.
func StartBroker(cfg BrokerConfig) (*Broker, error) { return startBroker(cfg, defaultLimits) }

func startBroker(cfg BrokerConfig, limits limits) (*Broker, error) {
	listener, err := listenOnLoopback(cmp.Or(strings.TrimSpace(cfg.Listen), "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	b := &Broker{addr: listener.Addr().String(), bootID: strings.ToLower(rand.Text()[:10])}
	opts := []kfake.Opt{
		kfake.NumBrokers(1),
		kfake.ListenFn(func(_, _ string) (net.Listener, error) { return listener, nil }),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{
			// The option above is enforced, but this is what clients are shown.
			"group.min.session.timeout.ms": "1000",
			"log.segment.bytes":            strconv.Itoa(segmentBytes),
			// A partition that retention by age has emptied restarts at offset 0,
			// behind what its groups have committed.
			"log.retention.ms": "-1",
		}),
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.DisableClientMetrics())
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	b.disk = &diskGuard{ctx: ctx, dir: cfg.Dir}
	var release func()
	if b.cluster, release, err = openCluster(b.disk, opts); err != nil {
		stop()
		client.Close()
		_ = listener.Close()
		return nil, fmt.Errorf("the embedded broker cannot use %q (%w): choose another --data", cfg.Dir, err)
	}

	var trimming sync.WaitGroup
	trimming.Go(func() { (&trimmer{limits: limits, cluster: b.cluster, admin: kadm.NewClient(client)}).run(ctx) })
	b.close = sync.OnceFunc(func() {
		stop()
		trimming.Wait()
		client.Close()
		b.cluster.Close()
		release()
	})
	return b, nil
}

func openCluster(disk *diskGuard, opts []kfake.Opt) (cluster *kfake.Cluster, release func(), err error) {
	release = func() {}
	if disk.dir != "" {
		if release, err = claimDir(disk.dir); err != nil {
			return nil, nil, err
		}
		opts = append(opts, kfake.DataDir(disk.dir), kfake.SyncWrites(), kfake.WithLogger(disk))
	}
	if cluster, err = kfake.NewCluster(opts...); err != nil {
		release()
	}
	return cluster, release, err
}

func listenOnLoopback(addr string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(addr)
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("the embedded broker has no authentication and listens only on loopback: set --kafka-listen to an address like 127.0.0.1:9092, not %q", addr)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("the embedded broker cannot listen (%w): choose another --kafka-listen", err)
	}
	return listener, nil
}

// Addr returns the host:port for clients.
func (b *Broker) Addr() string { return b.addr }

// BootID differs at every start. Transactional ids must include it: recovery
// writes no abort marker, so an id reused after a crash would commit the
// records that its last holder left open.
func (b *Broker) BootID() string { return b.bootID }

// Ready fails while the broker waits for room in its folder.
func (b *Broker) Ready(context.Context) error { return b.disk.ready() }

// Close saves the broker's state and stops it. It can be called again.
func (b *Broker) Close() { b.close() }

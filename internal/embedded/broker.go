// Package embedded runs a Kafka broker and a Schema Registry inside the
// process, so that the demo and the tests need only Go. Both speak the real
// protocols to any client, and neither is meant for production.
//
// Given a folder, what either has acknowledged survives kill -9. The broker may
// then keep a transaction's records without its offsets, so an event can repeat.
package embedded

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// kfake keeps an index entry in memory for every batch, and without a folder
// the batch too, so only retention by size bounds a demo that is left running.
const (
	partitionBytes = 16 << 20
	segmentBytes   = 4 << 20 // space is freed a whole segment at a time
	trimEvery      = 5 * time.Minute
)

// BrokerConfig says where a broker listens and keeps its data.
type BrokerConfig struct {
	Listen string // a loopback host:port; "" picks a free port
	Dir    string // "" keeps everything in memory
}

// Broker is a Kafka cluster of one node. It creates no topic by itself. Every
// five minutes it cuts each partition back to its newest 16 MiB, read or not,
// unless the topic sets its own retention.bytes.
type Broker struct {
	cluster *kfake.Cluster
	addr    string
	bootID  string
	dirLock *os.File // nil without a folder

	closing  sync.Once
	stop     chan struct{}
	trimming sync.WaitGroup
}

// StartBroker returns a broker that is accepting connections.
func StartBroker(cfg BrokerConfig) (*Broker, error) { return startBroker(cfg, trimEvery) }

func startBroker(cfg BrokerConfig, trimEvery time.Duration) (*Broker, error) {
	listener, err := listenOnLoopback(cmp.Or(strings.TrimSpace(cfg.Listen), "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	b := &Broker{addr: listener.Addr().String(), bootID: strings.ToLower(rand.Text()[:10]), stop: make(chan struct{})}
	opts := []kfake.Opt{
		kfake.NumBrokers(1),
		kfake.ListenFn(func(_, _ string) (net.Listener, error) { return listener, nil }),
		kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{
			"log.retention.bytes": strconv.Itoa(partitionBytes),
			"log.segment.bytes":   strconv.Itoa(segmentBytes),
			// A partition that retention by age has emptied restarts at offset 0,
			// behind what its groups have committed.
			"log.retention.ms": "-1",
		}),
	}
	if cfg.Dir != "" {
		opts = append(opts, kfake.DataDir(cfg.Dir), kfake.SyncWrites())
		b.dirLock, err = claimDir(cfg.Dir)
	}
	if err == nil {
		b.cluster, err = kfake.NewCluster(opts...)
	}
	if err != nil {
		_ = listener.Close()
		releaseDir(b.dirLock)
		return nil, fmt.Errorf("the embedded broker cannot use %q (%w): choose another --data", cfg.Dir, err)
	}
	b.trimming.Go(func() { b.trim(trimEvery) })
	return b, nil
}

// trim stands in for kfake's own cleaner, which does not start with a broker
// that loads its topics from a folder.
func (b *Broker) trim(every time.Duration) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-b.stop:
			return
		case <-ticker.C:
			b.cluster.ApplyRetention()
		}
	}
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

// Close saves the broker's state and stops it. It can be called again.
func (b *Broker) Close() {
	b.closing.Do(func() {
		close(b.stop)
		b.trimming.Wait()
		b.cluster.Close()
		releaseDir(b.dirLock)
	})
}

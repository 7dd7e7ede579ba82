// Package gateway lets programs without a Kafka client write and read topics
// over HTTP, with the Kafka REST Proxy's v2 API.
//
// The records of one request are committed together or not at all, and only
// after each has been checked against its topic's schema. Consumers see committed
// records only, and a record that they were not sent is never passed over.
package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

// Deps is what the gateway runs on.
type Deps struct {
	Kafka    kafka.Config
	Registry *schemas.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Service is the gateway. It starts producers and consumers only when asked to.
type Service struct {
	cfg     Config
	kafka   kafka.Config
	log     *slog.Logger
	metrics *metrics

	topics    map[string]*topic // by the name that callers use
	client    *kgo.Client       // for metadata and offsets
	admin     *kadm.Client
	producers *producers
	instances *instances

	reading      chan struct{} // a token for each instance that is reading from Kafka
	readingAhead chan struct{} // a token for each that keeps a large read between fetches
	costly       sync.Mutex    // held to parse what may take many megabytes

	outageLog rate.Sometimes // an outage fails every request
}

// New fails when a topic to be served does not exist. Run must follow it.
func New(ctx context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	s := &Service{
		cfg: cfg, kafka: deps.Kafka, log: deps.Logger, topics: allowedTopics(cfg, deps),
		producers: newProducers(deps.Kafka, cfg.Transactions),
		instances: newInstances(cfg.MaxInstances, cfg.IdleTimeout),
		reading:   make(chan struct{}, maxReading), readingAhead: make(chan struct{}, maxReadingAhead),
		outageLog: rate.Sometimes{Interval: 10 * time.Second},
	}
	if err := kafka.CheckTopics(ctx, deps.Kafka, slices.Sorted(maps.Keys(s.topics))...); err != nil {
		return nil, fmt.Errorf("a topic in --gateway-write or --gateway-read: %w", err)
	}
	var err error
	if s.metrics, err = newMetrics(deps.Metrics, s.instances.count); err != nil {
		return nil, err
	}
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), 9) // the last that names topics
	if s.client, err = deps.Kafka.NewClient(kgo.MaxVersions(versions)); err != nil {
		return nil, err
	}
	s.admin = kadm.NewClient(s.client)
	return s, nil
}

// Mount adds the routes, all of which need the client key.
func (s *Service) Mount(srv *httpserve.Server) {
	const instance = "/consumers/{group}/instances/{instance}"
	routes := map[string]handler{
		"GET /topics":                                        s.listTopics,
		"GET /topics/{topic}":                                s.describeTopic,
		"GET /topics/{topic}/partitions":                     s.listPartitions,
		"GET /topics/{topic}/partitions/{partition}":         s.describePartition,
		"GET /topics/{topic}/partitions/{partition}/offsets": s.partitionOffsets,

		"POST /consumers/{group}":                   s.createInstance,
		"DELETE " + instance:                        s.deleteInstance,
		"POST " + instance + "/subscription":        s.onInstance(s.subscribe),
		"GET " + instance + "/subscription":         s.onInstance(s.subscription),
		"DELETE " + instance + "/subscription":      s.onInstance(s.unsubscribe),
		"POST " + instance + "/assignments":         s.onInstance(s.assign),
		"GET " + instance + "/assignments":          s.onInstance(s.assignment),
		"GET " + instance + "/records":              s.fetch,
		"POST " + instance + "/offsets":             s.onInstance(s.commitOffsets),
		"GET " + instance + "/offsets":              s.onInstance(s.committedOffsets),
		"POST " + instance + "/positions":           s.onInstance(s.seek(toOffset)),
		"POST " + instance + "/positions/beginning": s.onInstance(s.seek(toBeginning)),
		"POST " + instance + "/positions/end":       s.onInstance(s.seek(toEnd)),
	}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		routes[method+" /topics/"], routes[method+" /consumers/"] = noRoute, noRoute
	}
	for pattern, h := range routes {
		srv.Handle(httpserve.Client, pattern, s.serve(h))
	}
	for _, pattern := range []string{"POST /topics/{topic}", "POST /topics/{topic}/partitions/{partition}"} {
		srv.WithBodyLimit(s.cfg.MaxBodyBytes).Handle(httpserve.Client, pattern, s.serve(s.produce))
	}
	srv.AddReadyCheck("gateway", s.client.Ping)
}

// Run waits for the context to end. Then it lets transactions in progress
// finish, and takes every consumer instance out of its group.
func (s *Service) Run(ctx context.Context) error {
	<-ctx.Done()
	s.instances.close()
	s.producers.close()
	s.client.Close()
	return nil
}

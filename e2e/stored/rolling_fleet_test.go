package stored

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
)

// A version is the first release, or today's code.
type version string

const (
	oldVersion version = "old"
	newVersion version = "new"
)

// A pod is one process of a service.
type pod struct {
	*rig.Process
	service string
	version version
	url     *url.URL
}

// A fleet does for a pipeline what Kubernetes would: it starts and stops pods, and shares requests among those that are ready.
type fleet struct {
	t        *testing.T
	pipeline *rig.Pipeline
	binaries map[version]string

	ordersURL, retryURL string

	mu   sync.Mutex
	pods []*pod // only the test's own goroutine changes it
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, binaries: map[version]string{oldVersion: releasedBinary(t), newVersion: rig.Binary(t)}}
	f.ordersURL, f.retryURL = f.balance("order"), f.balance("retry")
	f.pipeline = rig.Parts(t, rig.QuickTakeover(
		"PAYONCE_RECONCILE_INTERVAL=2s",
		"PAYONCE_ORDERS_URL="+f.ordersURL, "PAYONCE_RETRY_URL="+f.retryURL, "PAYONCE_SERVE=true", "PAYONCE_AUDIT_GRACE="+auditGrace.String(),
	)...)
	return f
}

// balance returns a URL that passes each request to a random pod of the service.
func (f *fleet) balance(service string) string {
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			if pods := f.podsOf(service); len(pods) > 0 {
				r.SetURL(pods[rand.IntN(len(pods))].url)
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	f.t.Cleanup(server.Close)
	return server.URL
}

func (f *fleet) podsOf(service string) []*pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.pods), func(p *pod) bool { return p.service != service })
}

func (f *fleet) exec(v version, command string) *rig.Process {
	return rig.ExecProgram(f.t, f.binaries[v], f.pipeline.Env, command)
}

func (f *fleet) setUp(v version) {
	setup := f.exec(v, "setup")
	require.Zero(f.t, setup.Wait(), setup.Output())
}

// start adds a pod to each service, and returns when they are ready.
func (f *fleet) start(v version, services ...string) {
	var started []*pod
	for _, service := range services {
		started = append(started, &pod{Process: f.exec(v, service), service: service, version: v})
	}
	for _, p := range started {
		var err error
		p.url, err = url.Parse(p.AwaitReady().URL())
		require.NoError(f.t, err)
		f.mu.Lock()
		f.pods = append(f.pods, p)
		f.mu.Unlock()
	}
}

// stop ends pods with SIGTERM.
func (f *fleet) stop(v version, services ...string) {
	pods := f.remove(v, services)
	for _, p := range pods {
		p.Terminate()
	}
	for _, p := range pods {
		assert.Zero(f.t, p.Wait(), "exit status of the %s %s process", v, p.service)
	}
}

// crash ends pods with kill -9.
func (f *fleet) crash(v version, services ...string) {
	for _, p := range f.remove(v, services) {
		p.Kill()
	}
}

// alarms are the metrics of lost or unreadable state, on which deploy/prometheus/alerts.yml alerts.
var alarms = []string{
	"payonce_state_lost", "payonce_kafka_transaction_hanging", "payonce_consumer_offset_resets_total",
	"payonce_dead_letter_offset_gaps_total", "payonce_dead_letters_refused_total", "payonce_orders_resent_total",
	"payonce_outbox_refused_events", "payonce_order_results_kept", "payonce_order_events_skipped_total",
	`payonce_order_results_skipped_total{reason="undecodable"}`,
}

// remove takes pods out of service. Their metrics end with them, so it checks first that none has raised an alarm.
func (f *fleet) remove(v version, services []string) (removed []*pod) {
	chosen := func(p *pod) bool { return p.version == v && slices.Contains(services, p.service) }
	for _, p := range f.pods {
		if chosen(p) {
			removed = append(removed, p)
			for _, alarm := range alarms {
				assert.Zero(f.t, p.Metric(alarm), "%s in the %s %s process", alarm, v, p.service)
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pods = slices.DeleteFunc(f.pods, chosen)
	return removed
}

// workDone has the counters that rise when a pod gets its share of a service's work.
var workDone = map[string][]string{
	"order":   {"payonce_orders_accepted_total", "payonce_orders_repeated_total", "payonce_orders_completed_total"},
	"payment": {"payonce_payments_total"},
	"retry":   {"payonce_payments_total"},
}

// awaitSharedWork waits until both pods of each service that has two are at work. A pod is ready before it has partitions.
func (f *fleet) awaitSharedWork() {
	var waits []func()
	for service, counters := range workDone {
		if pods := f.podsOf(service); len(pods) > 1 {
			for _, p := range pods {
				for _, counter := range counters {
					before := int(p.Metric(counter))
					waits = append(waits, func() { p.AwaitMetric(before+1, counter) })
				}
			}
		}
	}
	for _, wait := range waits {
		wait()
	}
}

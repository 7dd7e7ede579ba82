package e2e

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestAScrapeHasEveryMetricOfTheDashboardAndTheAlerts(t *testing.T) {
	t.Parallel()
	wanted := regexp.MustCompile(`payonce_[a-z_]+`).FindAllString(
		readFile(t, "../deploy/grafana/dashboards/payonce.json")+readFile(t, "../deploy/prometheus/alerts.yml"), -1)
	require.Greater(t, len(wanted), 30)

	shop := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(shop.Close)
	webhooks := []string{"PAYONCE_WEBHOOK_URL=" + shop.URL, "PAYONCE_WEBHOOK_SECRET=whsec_" + strings.Repeat("test", 8), "PAYONCE_WEBHOOK_RETRY_DELAYS=1s"}
	demo := rig.Exec(t, webhooks, "demo", "--listen", "127.0.0.1:0", "--rate", "50", "--partitions", "1").AwaitReady()
	defer func() { assert.Empty(t, wanted, "missing from the scrape") }()
	testenv.Eventually(t, "every metric", func() bool {
		scrape := rig.Call(t, http.MethodGet, demo.URL()+"/metrics", "").Body
		wanted = slices.DeleteFunc(wanted, func(name string) bool {
			return strings.Contains(scrape, "\n"+name+"{") || strings.Contains(scrape, "\n"+name+" ")
		})
		return len(wanted) == 0
	})
}

func TestEveryAlertIsTestedAndSaysWhatToDo(t *testing.T) {
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, "../deploy/prometheus/alerts.yml"), -1)
	require.NotEmpty(t, alerts)
	tests, manual := readFile(t, "../deploy/prometheus/alerts_test.yml"), readFile(t, "../docs/operations.md")
	for _, alert := range alerts {
		assert.True(t, strings.Contains(tests, "alertname: "+alert[1]+"\n"), "%s has no test", alert[1])
		assert.True(t, strings.Contains(manual, "### "+alert[1]+"\n"), "%s has no section in docs/operations.md", alert[1])
	}
}

func TestOneTraceFollowsAnOrderThroughBothRetriesAndAReplay(t *testing.T) {
	t.Parallel()
	const retried, replayed = "11111111111111111111111111111111", "22222222222222222222222222222222"
	spans := &spanCollector{}
	server := httptest.NewServer(spans)
	t.Cleanup(server.Close)
	p := rig.Start(t, "PAYONCE_OTLP_ENDPOINT="+server.URL)

	place := func(paymentMethod, trace string) *rig.Order {
		order := rig.NewOrder(paymentMethod)
		answer, err := order.Post(p.Order.URL(), "traceparent: 00-"+trace+"-"+callersSpan+"-01")
		require.NoError(t, err)
		require.Equal(t, http.StatusAccepted, answer.Status)
		return p.Submit(order)
	}
	flaky, broken := place(check.FlakyTwice, retried), place(check.Broken, replayed)
	letter := p.AwaitLetter(broken)
	p.Provider.SetFaults(`{"healed":true}`)
	p.Replay(letter)
	p.RequirePaidOnce(flaky, broken)

	for _, process := range []*rig.Process{p.Retry, p.Payment, p.Order} {
		process.Stop() // which sends the last spans
	}
	handled := func(topic string) string { return "process " + p.Kafka.Name(topic) }
	attempts := []string{"accept order", handled(kafka.OrdersTopic), handled(kafka.RetryTopic(0)), handled(kafka.RetryTopic(1))}
	require.Equal(t, slices.Concat(attempts, []string{"record payment result"}), spans.pathToResult(retried))
	require.Equal(t, slices.Concat(attempts, []string{handled(kafka.RetryTopic(0)), "record payment result"}), spans.pathToResult(replayed))

	require.Regexp(t, `msg="attempt failed".* order_id=`+flaky.ID+` trace_id=`+retried, p.Retry.Output())
}

const callersSpan = "00000000000000aa"

// spanCollector is an OTLP/HTTP endpoint.
type spanCollector struct {
	mu    sync.Mutex
	spans []span
}

type span struct{ trace, id, parent, name string }

func (c *spanCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request collector.ExportTraceServiceRequest
	body, err := io.ReadAll(r.Body)
	if err != nil || proto.Unmarshal(body, &request) != nil {
		http.Error(w, "not OTLP", http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				c.spans = append(c.spans, span{hex.EncodeToString(s.GetTraceId()), hex.EncodeToString(s.GetSpanId()), hex.EncodeToString(s.GetParentSpanId()), s.GetName()})
			}
		}
	}
}

// pathToResult names the spans from the caller's down to the result's, each the parent of the next.
func (c *spanCollector) pathToResult(trace string) (path []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := slices.IndexFunc(c.spans, func(s span) bool { return s.trace == trace && s.name == "record payment result" })
	for at >= 0 {
		child := c.spans[at]
		path = slices.Insert(path, 0, child.name)
		if child.parent == callersSpan {
			return path
		}
		at = slices.IndexFunc(c.spans, func(s span) bool { return s.trace == trace && s.id == child.parent })
	}
	return slices.Insert(path, 0, "(broken off)")
}

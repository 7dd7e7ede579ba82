package gateway_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/internal/testenv"
)

// byDefault returns the path of a new instance with only the given settings beside its format.
func (f *fixture) byDefault(group, settings string) string {
	f.Helper()
	created := parse[map[string]string](f, f.must("POST", "/consumers/"+group, asPlain, `{"format":"json"`+settings+`}`))
	return "/consumers/" + group + "/instances/" + created["instance_id"]
}

func (f *fixture) subscribed(group, settings string) string {
	f.Helper()
	instance := f.byDefault(group, settings)
	f.must("POST", instance+"/subscription", asPlain, `{"topics":["notes"]}`)
	return instance
}

const manual = `,"auto.commit.enable":false`

// readAhead returns an instance that has sent "0", and holds "1" and "2" for its next fetch.
func (f *fixture) readAhead() string {
	f.Helper()
	f.write("notes", 0, numbers(0, 3)...)
	instance := f.consumer("g", "json", "", true)
	f.must("POST", instance+"/assignments", asPlain, notes0)
	require.Equal(f, numbers(0, 1), values(f.fetchAtLeast(1, instance, "max_bytes=1")))
	return instance
}

// brokenLink is a connection that takes writes into its buffer, and fails at one of its flushes.
type brokenLink struct {
	*httptest.ResponseRecorder
	goodFlushes int
}

func (l *brokenLink) FlushError() error {
	if l.goodFlushes--; l.goodFlushes < 0 {
		return io.ErrClosedPipe
	}
	return nil
}

func TestRecordsComeAgainWhenTheirWriteFails(t *testing.T) {
	f := start(t)
	instance := f.readAhead()
	for goodFlushes := range 2 {
		link := &brokenLink{httptest.NewRecorder(), goodFlushes}
		f.routes.ServeHTTP(link, httptest.NewRequest(http.MethodGet, f.url+instance+"/records?timeout=30000", nil))
		require.Contains(t, link.Body.String(), `"value":1`)
	}
	require.Equal(t, numbers(1, 3), values(f.fetchAtLeast(2, instance, "")))
}

// sendFetch asks for records on a connection of its own, and reads nothing.
func (f *fixture) sendFetch(instance, body string) *net.TCPConn {
	f.Helper()
	address, err := url.Parse(f.url + instance + "/records?timeout=30000")
	require.NoError(f, err)
	conn, err := net.Dial("tcp", address.Host)
	require.NoError(f, err)
	f.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", address.RequestURI(), address.Host, len(body), body)
	require.NoError(f, err)
	return conn.(*net.TCPConn)
}

func TestRecordsComeAgainWhenTheCallerHasHungUp(t *testing.T) {
	f := start(t)
	instance := f.readAhead()
	for _, body := range []string{"", "{}"} {
		// The request is held until the caller has gone, as by a gateway that is slow.
		arrived, hungUp, answered := make(chan struct{}), make(chan struct{}), make(chan struct{})
		slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(arrived)
			<-hungUp
			f.routes.ServeHTTP(w, r)
			close(answered)
		}))
		conn := (&fixture{T: t, url: slow.URL + "/gateway"}).sendFetch(instance, body)
		<-arrived
		require.NoError(t, conn.Close())
		close(hungUp)
		<-answered
		slow.Close()
	}
	require.Equal(t, numbers(1, 3), values(f.fetchAtLeast(2, instance, "")))
}

// Behind a proxy, or across a broken network, a caller's hanging up never reaches the gateway.
func TestAFetchThatTheCallerGaveUpOnTakesNoRecords(t *testing.T) {
	f := start(t)
	instance := f.byDefault("g", "")
	f.must("POST", instance+"/assignments", asPlain, notes0)
	f.write("notes", 0, "0")
	f.fetchAtLeast(1, instance, "")

	abandoned := httptest.NewRecorder()
	var waiting sync.WaitGroup
	waiting.Go(func() {
		f.routes.ServeHTTP(abandoned, httptest.NewRequest(http.MethodGet, f.url+instance+"/records?timeout=30000", nil))
	})
	// A fetch commits the one before it, and then waits.
	admin := testenv.Client(t, f.kafka)
	testenv.Eventually(t, "the fetch to wait", func() bool {
		return testenv.Committed(t, admin, f.kafka.Name("gateway:g"), f.kafka.Name("notes"))[0].At == 1
	})
	require.Empty(t, f.fetch(instance, "timeout=0"))
	f.write("notes", 0, "1")
	require.Equal(t, numbers(1, 2), values(f.fetchAtLeast(1, instance, "")))
	waiting.Wait()
	require.JSONEq(t, "[]", abandoned.Body.String())
}

func TestWhatIsWrittenBeforeTheFirstFetchIsDelivered(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "0")
	subscriber, assignee := f.subscribed("g", ""), f.byDefault("h", "")
	f.must("POST", assignee+"/assignments", asPlain, notes0)
	f.write("notes", 0, "1")
	for _, instance := range []string{subscriber, assignee} {
		require.Equal(t, numbers(1, 2), values(f.fetchAtLeast(1, instance, "")))
	}
}

func TestANewInstanceBeforeTheFirstCommitMissesNothing(t *testing.T) {
	f := start(t)
	f.write("notes", 0, "0")
	first := f.subscribed("g", manual)
	f.write("notes", 0, "1")
	f.must("DELETE", first, asPlain, "")

	second := f.subscribed("g", manual)
	require.Equal(t, numbers(1, 2), values(f.fetchAtLeast(1, second, "")))
	f.must("DELETE", second, asPlain, "")

	// Until the group commits, earliest still means all that the topic holds.
	require.Equal(t, numbers(0, 2), values(f.fetchAtLeast(2, f.consumer("g", "json", "notes", false), "")))
}

func TestAGroupThatIsBusyWithAnotherTopicStoresItsStartToo(t *testing.T) {
	f := start(t)
	other := f.consumer("g", "json", "orders", true)
	testenv.Eventually(t, "a member", func() bool { return strings.Contains(f.must("GET", other+"/assignments", asPlain, ""), "orders") })
	first := f.subscribed("g", manual)
	f.write("notes", 0, "1")
	f.must("DELETE", first, asPlain, "")
	require.Equal(t, numbers(1, 2), values(f.fetchAtLeast(1, f.subscribed("g", manual), "")))
}

func TestAPartitionThatIsAddedLaterIsReadFromItsBeginning(t *testing.T) {
	f := start(t)
	f.must("DELETE", f.subscribed("g", ""), asPlain, "")
	added, err := kadm.NewClient(testenv.Client(t, f.kafka)).CreatePartitions(t.Context(), 1, f.kafka.Name("notes"))
	require.NoError(t, err)
	require.NoError(t, added.Error())
	testenv.Eventually(t, "the new partition", func() bool {
		return f.call("GET", "/topics/notes/partitions/2/offsets", asPlain, "").status == http.StatusOK
	})
	f.write("notes", 2, "1")
	require.Equal(t, numbers(1, 2), values(f.fetchAtLeast(1, f.subscribed("g", ""), "")))
}

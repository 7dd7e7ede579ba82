package deadletter

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
)

func plantVariety(t *testing.T) *instance {
	r := newStoreRig(t)
	aged := func(age time.Duration, cause string, about Summary) *kgo.Record {
		record := r.dead(cause, about)
		record.Timestamp = time.Now().Add(-age)
		return record
	}
	in := r.instance()
	in.plant(
		aged(240*time.Hour, "timeout", order("a")),
		aged(2*time.Hour, "declined", Summary{ID: "b", Amount: 80, Currency: "jpy"}),
		aged(2*time.Hour, "declined", Summary{ID: "c", Amount: 5, Currency: "USD"}),
		aged(0, "undecodable", Summary{ID: "d"}),
		aged(0, "timeout", order("e")),
	)
	post[letter](in, http.StatusOK, "/5/replay", "")
	return in
}

func TestFiltersAndPages(t *testing.T) {
	t.Parallel()
	in := plantVariety(t)
	for query, want := range map[string]string{
		"":                                "dcba",
		"state=ALL":                       "edcba",
		"state=replayed":                  "e",
		"cause=+Declined":                 "cb",
		"order_id=b":                      "b",
		"order_id=b'--":                   "",
		"since=3h&until=30m":              "cb",
		"until=7d":                        "a",
		"in_doubt=true":                   "a",
		"since=2001-01-01":                "dcba",
		"until=2001-01-01T00:00:00+02:00": "",
	} {
		var got string
		for after := ""; ; {
			p := get[page](in, "?limit=2&"+query+after)
			for _, l := range p.Items {
				got += l.OrderID
			}
			if p.Next == nil {
				break
			}
			after = fmt.Sprint("&after=", *p.Next)
		}
		assert.Equal(t, want, got, query)
	}
	assert.Equal(t, "4", get[map[string]any](in, "/4")["id"])
	assert.JSONEq(t, `{"items":[],"next":null}`, in.request(http.MethodGet, "/v1/dead-letters?cause=none", "").Body.String())
}

func TestSummaryAndGauges(t *testing.T) {
	t.Parallel()
	in := plantVariety(t)
	sum := get[backlogSummary](in, "/summary")
	assert.Equal(t, counts{4, []total{{"JPY", 1, 80, 0}, {"USD", 2, 105, 100}}}, sum.counts)
	assert.Equal(t, []group{
		{"declined", "under_1d", false, counts{2, []total{{"JPY", 1, 80, 0}, {"USD", 1, 5, 0}}}},
		{"timeout", "older", true, counts{1, []total{{"USD", 1, 100, 100}}}},
		{"undecodable", "under_1h", false, counts{1, []total{}}},
	}, sum.Groups)
	assert.Equal(t, get[letter](in, "/1").DeadAt, sum.OldestAt)

	var scrape string // leaves the gauges out when the database is slow to answer
	testenv.Eventually(t, "the gauges", func() bool {
		scrape = in.scrape()
		return strings.Contains(scrape, "payonce_dead_letters_open")
	})
	assert.Contains(t, scrape, "payonce_dead_letters_open 4\n")
	assert.Contains(t, scrape, "payonce_dead_letter_oldest_age_seconds 864")
	assert.Contains(t, scrape, `payonce_dead_letters_closed_total{state="replayed"} 1`)
}

func TestBadRequestsNameTheFieldAndChangeNothing(t *testing.T) {
	t.Parallel()
	in := plantVariety(t)
	for query, field := range map[string]string{
		"state=shut": "state", "limit=0": "limit", "limit=1001": "limit", "after=x": "after", "since=yesterday": "since",
		"cause=%00": "cause", "order_id=%ff": "order_id", "cuase=x": "cuase", "cause=a&cause=b": "cause", "in_doubt=maybe": "in_doubt",
		"job=0": "job", "from_job=x": "from_job",
	} {
		assert.Equal(t, field, call[httpserve.Problem](in, http.StatusBadRequest, http.MethodGet, "?"+query, "").Field, query)
	}
	for body, field := range map[string]string{
		``: "all", `{"cause":" "}`: "all", `{"all":true,"rate":-1}`: "rate", `{"all":true,"limit":-1}`: "limit",
		`{"all":true,"rate":0}`: "rate", `{"all":true,"limit":0}`: "limit", `{"from_job":"0"}`: "from_job", `{"job":"1"}`: "job",
		`{"until":"soon"}`: "until", `{"all":true,"dryrun":true}`: "dryrun", `{"all":true,"by":"` + strings.Repeat("x", 256) + `"}`: "by",
	} {
		assert.Equal(t, field, post[httpserve.Problem](in, http.StatusUnprocessableEntity, "/discard", body).Field, body)
	}
	post[httpserve.Problem](in, http.StatusBadRequest, "/discard?dry_run=true", `{"all":true}`)
	for _, path := range []string{"/99/replay", "/99/discard", "/0/replay", "/x/replay", "/jobs/1/cancel"} {
		post[httpserve.Problem](in, http.StatusNotFound, path, "")
	}
	assert.Equal(t, int64(4), get[backlogSummary](in, "/summary").Count)
	assert.Empty(t, get[struct{ Items []job }](in, "/jobs").Items)
}

func TestRoutesNeedTheAdminKey(t *testing.T) {
	t.Parallel()
	in := newStoreRig(t).instance()
	for path, method := range map[string]string{"": http.MethodGet, "/1": http.MethodGet, "/1/discard": http.MethodPost, "/replay": http.MethodPost} {
		response := httptest.NewRecorder()
		in.server.ServeHTTP(response, httptest.NewRequest(method, "http://localhost/v1/dead-letters"+path, nil))
		assert.Equal(t, http.StatusUnauthorized, response.Code, path)
	}
}

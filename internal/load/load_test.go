package load

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMixedRunAccountsForEveryOrder(t *testing.T) {
	t.Parallel()
	cfg := (&shop{pageSize: 2}).start(t)
	cfg.Orders, cfg.Fates = 209, " Mixed"
	for range 2 { // the first run's orders, letters and charges must not disturb the second
		var out bytes.Buffer
		report, err := Run(t.Context(), cfg, &out)
		require.NoError(t, err)
		assert.Equal(t, Outcomes{Accepted: 209, Paid: 197, Failed: 9, DeadLettered: 3}, report.Outcomes)
		assert.Len(t, report.Fates, len(methods))
		assert.Positive(t, report.PaidPerSecond)
		assert.Contains(t, out.String(), "passed: 209 orders against 197 charges")
	}
}

func TestCheckNamesTheOffender(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(*shopOrder)
		want  string
	}{
		"double charge":  {func(o *shopOrder) { o.charges = append(o.charges, o.charges[0]) }, "charged 2 times"},
		"missing charge": {func(o *shopOrder) { o.charges = nil }, "paid without a charge"},
		"wrong amount":   {func(o *shopOrder) { o.charges[0].Amount += 100 }, "was charged as"},
		"wrong currency": {func(o *shopOrder) { o.charges[0].Currency = "chf" }, "chf"},
		"wrong status":   {func(o *shopOrder) { o.Status = "failed" }, "failed, yet charged"},
		"lost order":     {func(o *shopOrder) { o.hidden = true }, "lost"},
		"dead letter charged twice": {func(o *shopOrder) {
			o.Status, o.letter, o.charges = "pending", true, append(o.charges, o.charges[0])
		}, "charged 2 times"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := (&shop{spoil: func(o *shopOrder) {
				if o.ID == "order-9" {
					c.spoil(o)
				}
			}}).start(t)
			cfg.Orders = 10
			var out bytes.Buffer
			report, err := Run(t.Context(), cfg, &out)
			require.Error(t, err)
			assert.False(t, report.Passed)
			require.Len(t, report.Offenders, 1)
			assert.Contains(t, report.Offenders[0].Problem, c.want)
			assert.Contains(t, out.String(), "order-9  "+report.Offenders[0].Problem)
		})
	}
}

func TestStallEndsTheRunAndNamesWhatIsStuck(t *testing.T) {
	t.Parallel()
	cfg := (&shop{spoil: func(o *shopOrder) { o.Status = "pending" }}).start(t)
	cfg.Orders, cfg.StallTimeout = 1, 5*time.Second
	report, err := Run(t.Context(), cfg, io.Discard)
	require.ErrorIs(t, err, errStalled)
	assert.Equal(t, []Offender{{"order-0", "still pending, with no open dead letter"}}, report.Offenders)
}

func TestResendsKeepTheirKeyAndHonourRetryAfter(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	s := new(shop)
	s.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		switch calls.Add(1) {
		case 1:
			s.place(t, r)
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.WriteHeader(http.StatusConflict)
		case 4:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			return false
		}
		return true
	}
	cfg := s.start(t)
	cfg.Orders = 1
	report, err := Run(t.Context(), cfg, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, 1, s.count())
	assert.GreaterOrEqual(t, report.Resends, 3)
	assert.GreaterOrEqual(t, report.Accept.Max, 1000.0)
}

func TestCheckFindsTwoOrdersForOneKey(t *testing.T) {
	t.Parallel()
	s := new(shop)
	s.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if s.count() > 0 {
			return false
		}
		r.Header.Set("Idempotency-Key", "forgotten")
		s.place(t, r)
		w.WriteHeader(http.StatusBadGateway)
		return true
	}
	cfg := s.start(t)
	cfg.Orders = 1
	_, err := Run(t.Context(), cfg, io.Discard)
	assert.ErrorContains(t, err, "order-0: a second order")
}

func TestLatencyCountsFromWhenAnOrderWasDue(t *testing.T) {
	t.Parallel()
	s := new(shop)
	s.intercept = func(http.ResponseWriter, *http.Request) bool {
		if s.count() == 0 {
			time.Sleep(300 * time.Millisecond)
		}
		return false
	}
	cfg := s.start(t)
	cfg.Rate, cfg.Duration, cfg.Concurrency, cfg.JSON = 100, 100*time.Millisecond, 1, true
	var out bytes.Buffer
	_, err := Run(t.Context(), cfg, &out)
	require.NoError(t, err)
	var report Report
	require.NoError(t, json.Unmarshal(out.Bytes(), &report))
	assert.Equal(t, 10, report.Paid)
	assert.GreaterOrEqual(t, report.AcceptToPaid.P50, 200.0, "all ten waited behind the first")
}

func TestSampleTrafficRunsUntilStopped(t *testing.T) {
	t.Parallel()
	s := new(shop)
	cfg := s.start(t)
	require.NoError(t, Sample(t.Context(), cfg, io.Discard))
	require.Zero(t, s.count(), "rate 0 sends nothing")

	cfg.Rate = 300
	r, err := newRun(cfg.withDefaults())
	require.NoError(t, err)
	defer r.api.close()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	r.start = time.Now()
	sent := make(chan error)
	go func() { sent <- r.send(ctx) }()
	err = r.follow(ctx, nil, func(string) {
		if count := r.tally.count; count[paid] > 100 && count[failed] > 0 && count[deadLettered] > 0 {
			stop()
		}
	})
	<-sent
	require.ErrorIs(t, err, context.Canceled)
	assert.Empty(t, r.tally.done, "finished orders are counted, not kept")
	r.tally.forget(time.Hour)
	assert.Empty(t, r.tally.open)

	assert.NoError(t, Sample(ctx, cfg, io.Discard), "being stopped is no error")
}

func TestMistakesEndTheRunAtOnce(t *testing.T) {
	t.Parallel()
	s := &shop{intercept: func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, `{"detail":"no\u001b[2J"}`, http.StatusUnprocessableEntity)
		return true
	}}
	good := s.start(t)
	good.Orders, good.Fates = 1, Mixed
	for want, change := range map[string]func(*Config){
		"--api-key): HTTP 401":                      func(c *Config) { c.APIKey = "hunter2" },
		"--admin-key): HTTP 401":                    func(c *Config) { c.AdminKey = "hunter2" },
		"--provider-url and --admin-key): HTTP 404": func(c *Config) { c.ProviderURL = c.URL },
		"HTTP 422 no":                               func(*Config) {},
		"--url must":                                func(c *Config) { c.URL = strings.Replace(c.URL, "//", "//me:hunter2@", 1) },
		"--rate must":                               func(c *Config) { c.Rate = math.NaN() },
		"--orders must":                             func(c *Config) { c.Orders = -1 },
		"--fates":                                   func(c *Config) { c.Fates = "some" },
		"--concurrency":                             func(c *Config) { c.Concurrency = -1 },
		"say how much":                              func(c *Config) { c.Orders = 0 },
	} {
		cfg := good
		change(&cfg)
		_, err := Run(t.Context(), cfg, io.Discard)
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "hunter2|\x1b|\n", err.Error())
	}
}

func TestFlagDefaultsMatchTheZeroConfig(t *testing.T) {
	t.Parallel()
	var cfg Config
	_, err := kong.Must(&cfg).Parse([]string{"--orders=5"})
	require.NoError(t, err)
	assert.Equal(t, Config{URL: "http://127.0.0.1:8080", Orders: 5}.withDefaults(), cfg.withDefaults())
}

func TestPercentiles(t *testing.T) {
	t.Parallel()
	var samples []time.Duration
	for i := range 200 {
		samples = append(samples, time.Duration(200-i)*time.Millisecond)
	}
	assert.Equal(t, Percentiles{P50: 100, P90: 180, P99: 198, Max: 200}, percentiles(samples))
}

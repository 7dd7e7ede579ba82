package billing

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shop is an order API for what the real one does only by chance. An order's payment method is its status or its
// failure code. It has no dead letters to list, and every poll misses its orders, which leaves them to the sweep.
type shop struct {
	mu     sync.Mutex
	orders []order
	byKey  map[string]order
	// onPost runs before an order is stored, and returns a status to answer with instead, or 0.
	onPost func(o order) int
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r.Method + " " + r.URL.Path {
	case "GET /v1/orders":
		query := r.URL.Query()
		items := slices.DeleteFunc(append([]order{}, s.orders...), func(o order) bool {
			return o.Reference != query.Get("reference") && o.Status != query.Get("status")
		})
		_ = json.NewEncoder(w).Encode(map[string]any{"items": items})
	case "POST /v1/orders":
		o, key := order{ID: fmt.Sprint("o", len(s.orders)), CreatedAt: time.Now()}, r.Header.Get("Idempotency-Key")
		_ = json.NewDecoder(r.Body).Decode(&o)
		if o.Status = o.PaymentMethod; o.Status != paid && o.Status != pending {
			o.Status, o.FailureCode = failed, o.PaymentMethod
		}
		status := s.onPost(o)
		if _, used := s.byKey[key]; !used && status/100 != 4 { // a 5xx may come after the order is stored
			s.byKey[key], s.orders = o, append(s.orders, o)
		}
		w.WriteHeader(max(status, http.StatusAccepted))
		_ = json.NewEncoder(w).Encode(s.byKey[key])
	default:
		http.NotFound(w, r)
	}
}

// newShop also writes a file with a row for each payment method, whose references are r0, r1 and so on.
func newShop(t *testing.T, methods ...string) (*shop, Config) {
	t.Parallel()
	s := &shop{byKey: map[string]order{}, onPost: func(order) int { return 0 }}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	file, path := header, filepath.Join(t.TempDir(), "march.csv")
	for i, method := range methods {
		file += fmt.Sprintf("r%d,c,100,USD,%s\n", i, method)
	}
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	return s, Config{Flags: Flags{File: path, MaxTries: 5}, URL: server.URL, StallTimeout: time.Minute}
}

// bill returns the exit status and the output.
func bill(ctx context.Context, cfg Config) (int, string) {
	var out strings.Builder
	err := Run(ctx, cfg, &out)
	if err == nil {
		return 0, out.String()
	}
	if coded, ok := errors.AsType[exitError](err); ok {
		return coded.code, out.String() + err.Error()
	}
	return 1, out.String() + err.Error()
}

func statuses(t *testing.T, cfg Config) (found []string) {
	content, err := os.ReadFile(cfg.File + ".results.csv")
	require.NoError(t, err)
	records, err := csv.NewReader(strings.NewReader(string(content))).ReadAll()
	require.NoError(t, err)
	for _, record := range records[1:] {
		found = append(found, record[3])
	}
	return found
}

func TestADryRunSendsAndWritesNothing(t *testing.T) {
	s, cfg := newShop(t, paid, paid)
	s.orders = []order{{charge: charge{Reference: "r0", CustomerID: "c", Amount: 100, Currency: "USD"}, Status: paid}}
	cfg.DryRun = true
	code, out := bill(t.Context(), cfg)
	assert.Zero(t, code, out)
	assert.Regexp(t, `would send +1 row +1.00 USD`, out)
	assert.Len(t, s.orders, 1)
	assert.NoFileExists(t, cfg.File+".results.csv")

	cfg.Results = cfg.File + ".plan.csv"
	for _, want := range []int{0, exitInvalid} { // the second would replace a file
		code, out = bill(t.Context(), cfg)
		assert.Equal(t, want, code, out)
	}
}

func TestNothingIsSentUnlessTheResultsCanBeWritten(t *testing.T) {
	s, cfg := newShop(t, paid)
	other := filepath.Join(t.TempDir(), "april.csv")
	require.NoError(t, os.WriteFile(other, []byte(sample), 0o600))
	for _, cfg.Results = range []string{cfg.File, other, t.TempDir(), filepath.Join(t.TempDir(), "missing", "results.csv")} {
		code, out := bill(t.Context(), cfg)
		assert.Equal(t, exitInvalid, code, out)
	}
	assert.Empty(t, s.orders)
}

func TestRivalsRefusalsAndLostReplies(t *testing.T) {
	s, cfg := newShop(t, paid, paid, paid, paid)
	lost := false
	s.onPost = func(o order) int {
		switch o.Reference {
		case "r0": // the customer pays just now
			s.orders = append(s.orders, o)
			return http.StatusConflict
		case "r1": // likewise, but another amount
			o.Amount++
			s.orders = append(s.orders, o)
			return http.StatusConflict
		case "r2":
			return http.StatusUnprocessableEntity
		}
		if lost = !lost; lost {
			return http.StatusBadGateway
		}
		return 0
	}
	code, out := bill(t.Context(), cfg)
	assert.Equal(t, exitAttention, code, out)
	assert.Contains(t, out, "line 3: MISMATCH, NOT BILLED: its reference has a paid order of 1.01 USD")
	assert.Equal(t, []string{paid, mismatch, refused, paid}, statuses(t, cfg))
	assert.Len(t, s.orders, 3)
}

func TestARunDoesNotRepeatADeclineThatCameWhileItRan(t *testing.T) {
	const rows = 3 * minWindow
	s, cfg := newShop(t, slices.Repeat([]string{"insufficient_funds"}, rows)...)
	s.onPost = func(o order) int {
		for i := len(s.orders); i < rows; i++ { // another run bills the whole file before this one's first order arrives
			o.ID, o.Reference = fmt.Sprint("o", i), fmt.Sprint("r", i)
			s.orders, s.byKey[idempotencyKey(o.Reference, 0)] = append(s.orders, o), o
		}
		return 0
	}
	code, out := bill(t.Context(), cfg)
	assert.Equal(t, exitUnpaid, code, out)
	assert.Len(t, s.orders, rows)

	bill(t.Context(), cfg)
	assert.Len(t, s.orders, 2*rows, "a later run tries each once more")
}

func TestAnInterruptedRunAccountsForEveryRow(t *testing.T) {
	s, cfg := newShop(t, slices.Repeat([]string{pending}, 20)...)
	ctx, interrupt := context.WithCancel(t.Context())
	s.onPost = func(order) int {
		assert.Equal(t, slices.Repeat([]string{unknown}, 20), statuses(t, cfg), "what a kill -9 would leave")
		interrupt()
		return 0
	}
	code, out := bill(ctx, cfg)
	assert.Equal(t, 1, code, out)
	assert.Contains(t, out, "not complete")
	s.mu.Lock()
	defer s.mu.Unlock()
	want := append(slices.Repeat([]string{pending}, len(s.orders)), slices.Repeat([]string{notSent}, 20-len(s.orders))...)
	assert.ElementsMatch(t, want, statuses(t, cfg))
}

func TestOrdersThatStayPendingEndTheRun(t *testing.T) {
	for rows, want := range map[int]int{2: exitUnpaid, 50: 1} {
		t.Run(fmt.Sprint(rows), func(t *testing.T) {
			_, cfg := newShop(t, slices.Repeat([]string{pending}, rows)...)
			cfg.StallTimeout = 500 * time.Millisecond
			code, out := bill(t.Context(), cfg)
			assert.Equal(t, want, code, out)
			assert.Contains(t, out, "--stall-timeout")
			assert.Contains(t, statuses(t, cfg), pending)
			assert.Equal(t, want == 1, slices.Contains(statuses(t, cfg), notSent))
		})
	}
}

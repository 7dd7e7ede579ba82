package mockprovider

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"example.com/payonce/internal/httpserve"
)

// A stripeHandler fills in the reply, or returns an error that no key remembers.
type stripeHandler func(re *reply, r *http.Request, f *faults) *apiError

var replies = sync.Pool{New: func() any { return new(reply) }}

// serveStripe does what all of Stripe's routes have in common.
func (s *Service) serveStripe(h stripeHandler, access httpserve.Access) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		re := replies.Get().(*reply)
		defer replies.Put(re)
		*re = reply{body: re.body[:0]}

		f := s.faults.Load()
		e := admit(f, access == httpserve.Operator || hasTestKey(r))
		if e == nil {
			e = h(re, r, f)
			re.lost = re.lost || chance(f.LostReplyRate)
		}
		// Reads wait for the journal too: nobody may see what a crash could undo.
		if err := s.store.journal.flush(); err != nil {
			e = &apiError{status: http.StatusServiceUnavailable, kind: "api_error", message: err.Error()}
		}
		if e != nil {
			re.fail(e)
		}
		re.send(w, f)
	})
}

func hasTestKey(r *http.Request) bool {
	key, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !ok {
		key, _, _ = r.BasicAuth()
	}
	return strings.HasPrefix(key, "sk_test_")
}

func admit(f *faults, authenticated bool) *apiError {
	switch {
	case f.Outage:
		return errOutage
	case !authenticated:
		return errBadAPIKey
	case f.limiter != nil && !f.limiter.Allow():
		return errRateLimited
	}
	return nil
}

func (re *reply) send(w http.ResponseWriter, f *faults) {
	if re.lost {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(http.ErrAbortHandler) // net/http's other way to hang up
		}
		_ = conn.Close()
		return
	}
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(re.body)))
	h.Set("Request-Id", "req_"+strconv.FormatUint(rand.Uint64(), 36))
	if f.RetryAfterSeconds > 0 && (re.status == http.StatusTooManyRequests || re.status == http.StatusServiceUnavailable) {
		h.Set("Retry-After", strconv.Itoa(f.RetryAfterSeconds))
	}
	if re.replayed {
		h.Set("Idempotent-Replayed", "true")
	}
	w.WriteHeader(re.status)
	_, _ = w.Write(re.body) // the caller may have gone
}

// write serves a POST. As at Stripe, a key remembers a call only once its
// parameters have passed and its work has begun.
func (s *Service) write(parse parser, known knownParams) stripeHandler {
	return func(re *reply, r *http.Request, f *faults) *apiError {
		op, key, e := parseRequest(r, parse, known)
		if e != nil {
			return e
		}
		if op.confirm && f.ConfirmOutage {
			return errOutage
		}
		if op.confirm && f.ConfirmStatus != 0 {
			return confirmRefusal(f.ConfirmStatus)
		}
		var a *answer
		if key != nil {
			if a, e = s.store.claim(key, f.keyTTL()); e != nil {
				return e
			}
		}
		s.pause(f.latency())
		if re.replayed = a != nil; !re.replayed {
			if a, e = s.perform(op, key, f); e != nil {
				return e
			}
		}
		re.answer(*a, s.store)
		return nil
	}
}

func parseRequest(r *http.Request, parse parser, known knownParams) (operation, *usedKey, *apiError) {
	form, e := readForm(r)
	if e == nil {
		e = known.check(r, form)
	}
	if e != nil {
		return operation{}, nil, e
	}
	op, e := parse(form, r.PathValue("id"))
	if e != nil {
		return operation{}, nil, e
	}
	if op.onSession {
		op.mockURL = mockURL(r)
	}
	key, e := keyOf(r, form)
	return op, key, e
}

// onIntent makes the parser of a route whose path names an intent.
func (s *Service) onIntent(parse func(url.Values, *intent) (operation, *apiError)) parser {
	return func(form url.Values, id string) (operation, *apiError) {
		in, e := s.target(id)
		if e != nil {
			return operation{}, e
		}
		return parse(form, in)
	}
}

func (s *Service) target(id string) (*intent, *apiError) {
	if in := s.store.find(id); in != nil {
		return in, nil
	}
	return nil, noSuch(http.StatusNotFound, "intent", "payment_intent", id)
}

func (s *Service) perform(op operation, key *usedKey, f *faults) (*answer, *apiError) {
	if op.capture {
		s.store.endWaits(f) // a hold whose time is up must not be captured before the next tick
	}
	// Half the server errors come before the work and half after; they look alike.
	fail := chance(f.ErrorRate)
	if fail && f.LateMS > 0 {
		s.store.postpone(op)
		return new(s.store.abandon(key)), nil
	}
	if fail && chance(0.5) {
		return new(s.store.abandon(key)), nil
	}
	a, slow, e := s.store.execute(op, key, f.Healed, fail)
	if slow {
		_ = s.store.journal.flush() // a failure is kept, and reported with the reply
		s.pause(f.slow())
		a = s.store.land(op.intent, key, fail)
	}
	return &a, e
}

// read serves a GET.
func (s *Service) read(get stripeHandler, known knownParams) stripeHandler {
	return func(re *reply, r *http.Request, f *faults) *apiError {
		if e := known.check(r, r.URL.Query()); e != nil {
			return e
		}
		s.pause(f.latency())
		if chance(f.ErrorRate) {
			return errInternal
		}
		re.status = http.StatusOK
		return get(re, r, f)
	}
}

func (s *Service) account(re *reply, _ *http.Request, _ *faults) *apiError {
	re.body = append(appendString(append(re.body, `{"id":`...), s.store.account), `,"object":"account"}`...)
	return nil
}

func (s *Service) retrieve(re *reply, r *http.Request, _ *faults) *apiError {
	in, e := s.target(r.PathValue("id"))
	if e == nil {
		re.body = s.store.appendIntent(re.body, in, s.store.stateOf(in))
	}
	return e
}

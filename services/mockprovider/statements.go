package mockprovider

import (
	"net/http"
	"strconv"

	"example.com/payonce/internal/httpserve"
)

// The routes here show the money that has moved, for checks to compare with. No switch affects them.

// getCharges streams every charge, oldest first.
func (s *Service) getCharges(w http.ResponseWriter, _ *http.Request) {
	charges := s.store.charged()
	s.stream(w, len(charges), func(b []byte, i int) []byte {
		in := charges[i]
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		return append(appendMoney(b, in, s.store.captured(in)), '}')
	})
}

// getRefunds streams every refund that has not failed, oldest first.
func (s *Service) getRefunds(w http.ResponseWriter, _ *http.Request) {
	var refunds []*reversal
	s.store.mu.Lock()
	intents := s.store.intents
	for _, v := range s.store.refunds.all {
		if v.Outcome != refundFailed {
			refunds = append(refunds, v)
		}
	}
	s.store.mu.Unlock()
	s.stream(w, len(refunds), func(b []byte, i int) []byte {
		v := refunds[i]
		b = appendMember(appendMoney(b, intents[v.Intent.Index], v.Amount), "id", v.id("re_"))
		return append(appendString(append(b, `,"refund_id":`...), v.RefundID), '}')
	})
}

func appendMoney(b []byte, in *intent, amount uint64) []byte {
	b = appendString(append(b, `{"order_id":`...), in.OrderID)
	return appendMember(strconv.AppendUint(append(b, `,"amount":`...), amount, 10), "currency", in.Currency)
}

// stream writes a JSON array without holding all of it.
func (s *Service) stream(w http.ResponseWriter, count int, appendItem func(b []byte, i int) []byte) {
	if s.refuse(w, nil) {
		return
	}
	w.Header().Set("Content-Type", "application/json")
	const chunk = 32 << 10
	b := []byte{'['}
	for i := range count {
		if i > 0 {
			b = append(b, ",\n"...)
		}
		if b = appendItem(b, i); len(b) >= chunk {
			if _, err := w.Write(b); err != nil {
				return
			}
			b = b[:0]
		}
	}
	_, _ = w.Write(append(b, "]\n"...))
}

// refuse waits for the journal. Then it answers with the journal's problem or the given one, if there is either.
func (s *Service) refuse(w http.ResponseWriter, problem *httpserve.Problem) bool {
	if err := s.store.journal.flush(); err != nil {
		problem = &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: err.Error()}
	}
	if problem != nil {
		httpserve.WriteProblem(w, *problem)
	}
	return problem != nil
}

package gateway

import (
	"net/http"
	"time"
)

// destination is where a seek goes.
type destination struct {
	field  string // of the request's body
	offset func(given position, stored offsetRange) int64
}

var (
	toOffset    = destination{"offsets", func(given position, _ offsetRange) int64 { return *given.Offset }}
	toBeginning = destination{"partitions", func(_ position, stored offsetRange) int64 { return stored.start }}
	toEnd       = destination{"partitions", func(_ position, stored offsetRange) int64 { return stored.stable }}
)

// seek moves all of the given cursors or none.
func (s *Service) seek(to destination) instanceHandler {
	return func(w http.ResponseWriter, r *http.Request, c *consumer) error {
		given, err := s.readPositions(w, r, to.field)
		if err != nil {
			return err
		}
		if given == nil {
			return refuse(codeInvalid, "the body needs the field %s", to.field)
		}
		if err := s.follow(r.Context(), c); err != nil {
			return err
		}
		limits := s.bounds(r.Context())
		next := map[*cursor]int64{}
		for p, at := range given {
			cur := c.cursors[p]
			if cur == nil {
				return refuse(codeIllegalState, "%s is not assigned to this instance: see its /assignments", p)
			}
			stored, err := limits(p)
			if err != nil {
				return err
			}
			if next[cur] = to.offset(at, stored); next[cur] > stored.end {
				return pastTheEnd(p, stored.end)
			}
		}
		for cur, offset := range next {
			cur.next, cur.movedAt, cur.blocked = offset, time.Now(), nil
		}
		c.rewind()
		return replyEmpty(w)
	}
}

func pastTheEnd(p partition, end int64) error {
	return refuse(codeInvalid, "the offset is past the end of %s, which is %d", p, end)
}

package deadletter

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

// FuzzQuery covers the filters, their times and the cursor.
func FuzzQuery(f *testing.F) {
	f.Add("state=ALL&cause=Held&order_id=o1&since=7d&until=2026-01-31T12:00:00+01:00&in_doubt=1&limit=1000&after=5")
	f.Add("since=90m&until=0001-01-01&limit=0")
	f.Fuzz(func(t *testing.T, raw string) {
		q, err := parseQuery(&http.Request{URL: &url.URL{RawQuery: raw}})
		if err != nil {
			var refused *httpserve.Problem
			require.ErrorAs(t, err, &refused)
			require.Equal(t, http.StatusBadRequest, refused.Status)
			return
		}
		require.True(t, q.limit >= 1 && q.limit <= maxPageSize && q.after >= 0)
		require.NoError(t, text.Check(q.OrderID, maxNameBytes))
		values, _ := url.ParseQuery(raw)
		for name, at := range map[string]millis.Time{"since": q.Since, "until": q.Until} {
			require.Equal(t, strings.TrimSpace(values.Get(name)) != "", at > 0, "a time that is given must filter")
		}

		// A job stores its filter as JSON. That filter cannot name a job that acted.
		q.job = 0
		stored, err := json.Marshal(q.filter)
		require.NoError(t, err)
		var read filter
		require.NoError(t, json.Unmarshal(stored, &read))
		require.Equal(t, q.filter, read)
	})
}

func FuzzTurnHeader(f *testing.F) {
	f.Add([]byte("12/0"))
	f.Add([]byte("-1/+3/"))
	f.Fuzz(func(t *testing.T, value []byte) {
		job, turn := turnOf([]kgo.RecordHeader{{Key: turnHeader, Value: value}})
		require.True(t, job > 0 && turn >= 0 || job == 0 && turn == 0)
		require.Equal(t, fmt.Sprint(job, turn), fmt.Sprint(turnOf(withTurn(nil, job, turn))))
	})
}

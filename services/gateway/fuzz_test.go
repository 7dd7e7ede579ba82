package gateway

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func requireCallersFault(t *testing.T, err error) {
	failure := classify(err)
	require.Equal(t, 4, failure.status()/100, failure.Message)
	require.NotContains(t, failure.Message, "\n")
	require.LessOrEqual(t, len(failure.Message), 2*maxMessageBytes)
}

func FuzzProduceBody(f *testing.F) {
	f.Add(`{"records":[{"key":{"a": 1},"value":[1, "é"],"partition":1},{}]}`)
	f.Add(`{"key_schema":"{\"type\":\"string\"}","records":[{"key":"aw==","value":"dg=="}],"records":null}`)
	f.Add(`{"records":[1,]}`)
	f.Fuzz(func(t *testing.T, body string) {
		request, err := decodeProduce([]byte(body))
		if err != nil {
			requireCallersFault(t, err)
			return
		}
		var want struct{ Records []json.RawMessage }
		require.NoError(t, json.Unmarshal([]byte(body), &want))
		require.Len(t, request.Records, len(want.Records))
		require.LessOrEqual(t, len(request.Records), maxRecords)

		for i, text := range request.Records {
			require.Equal(t, string(want.Records[i]), string(text))
			for _, f := range []format{formatJSON, formatBinary} {
				enc := encoder{topic: &topic{}, format: f, partition: anyPartition}
				record, _, err := enc.record(t.Context(), text)
				if err != nil {
					requireCallersFault(t, err)
					continue
				}
				require.LessOrEqual(t, len(record.Key)+len(record.Value), len(text))
				if f == formatJSON && record.Value != nil {
					require.True(t, json.Valid(record.Value))
				}
			}
		}
	})
}

func FuzzConsumerBodies(f *testing.F) {
	f.Add(`{"format":" JSON","auto.offset.reset":"smallest","auto.commit.enable":"False","fetch.min.bytes":[{}]}`)
	f.Add(`{"auto.commit.enable":null}`)
	f.Add(`{"topic_pattern":"n.*|a)|(?:b"}`)
	f.Add(`{"topics":["notes","orders","notes"]}`)
	s := &Service{topics: map[string]*topic{"notes": {name: "notes", readable: true}, "orders": {name: "orders"}}}
	f.Fuzz(func(t *testing.T, body string) {
		var settings instanceSettings
		var c consumer
		err := decode([]byte(body), &settings)
		if err == nil {
			c, err = settings.consumer()
		}
		if err != nil {
			requireCallersFault(t, err)
		} else {
			require.True(t, c.format.known())
			var given map[string]json.RawMessage
			require.NoError(t, json.Unmarshal([]byte(body), &given))
			require.Equal(t, strings.Contains(strings.ToLower(string(given["auto.commit.enable"])), "false"), !c.autoCommit)
		}

		var given subscriptionRequest
		if decode([]byte(body), &given) != nil {
			return
		}
		if topics, err := s.chooseTopics(given.Topics, given.Pattern); err != nil {
			require.Less(t, classify(err).status(), http.StatusInternalServerError)
		} else {
			require.Equal(t, []*topic{s.topics["notes"]}, topics, "only what may be read, and once")
		}
	})
}

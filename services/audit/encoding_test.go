package audit

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzOrderRecord(f *testing.F) {
	o := seenAt(accepted, ordered, completed, charged)
	o.intents, o.suspicions, o.findings = []openIntent{{id: "pi_1"}}, []suspicion{{kind: lost}}, []Finding{{Kind: lost}}
	f.Add(o.encode())
	o.unread = schemaWithheld
	f.Add(o.encode())
	o.claims = []claim{{"INV-1", "o0"}}
	f.Add(o.encode())
	o.requests, o.refunds = []refundRequest{{id: "rf_1"}}, []providerRefund{{id: "re_1"}}
	f.Add(o.encode())
	o.letter = letter{id: 7, state: letterReplayed}
	f.Add(o.encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		o, err := decodeOrderRecord("o1", stored)
		if err != nil {
			return
		}
		again, err := decodeOrderRecord("o1", o.encode())
		require.NoError(t, err)
		require.Equal(t, o, again)
		_, err = decodeOrderRecord("o1", stored[:len(stored)-1])
		require.Error(t, err, "a byte less")
	})
}

package audit

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzDossier(f *testing.F) {
	d := seenAt(accepted, ordered, completed, charged)
	d.intents, d.doubts, d.findings = []openIntent{{id: "pi_1"}}, []doubt{{kind: lost}}, []Finding{{Kind: lost}}
	f.Add(d.encode())
	d.unread = schemaWithheld
	f.Add(d.encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		d, err := decodeDossier("o1", stored)
		if err != nil {
			return
		}
		again, err := decodeDossier("o1", d.encode())
		require.NoError(t, err)
		require.Equal(t, d, again)
		_, err = decodeDossier("o1", stored[:len(stored)-1])
		require.Error(t, err, "a byte less")
	})
}

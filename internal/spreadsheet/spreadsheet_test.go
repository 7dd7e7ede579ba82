package spreadsheet

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTextStaysTextInASpreadsheet(t *testing.T) {
	t.Parallel()
	for _, changed := range []string{
		"=1+1", " @x", "007", "1e5", "1.e-5", "2026-01", "Mar-2026", "jan 26", "1 September", "SEPT1", "true", "FALSE", "10%", "$5", "5 €", "(12)", "3 PM",
		"#N/A", "2026-01-31T12:00:00Z",
	} {
		assert.Equal(t, "'"+changed, Text(changed))
	}
	for _, plain := range []string{"", "invoice-1", "Jan", "may", "pi_1 pi_2", "market-7", "It has 2 results."} {
		assert.Equal(t, plain, Text(plain))
	}
}

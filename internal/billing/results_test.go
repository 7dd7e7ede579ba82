package billing

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASpreadsheetShowsTextAsText(t *testing.T) {
	for _, value := range []string{"=1+1", "+a", "-a", "@a", "'a", "007", "123456789012", "1e5", "2027-01", "1.10", "MAR-27", "true"} {
		assert.Equal(t, "'"+value, asText(value))
	}
	for _, value := range []string{"", "1001", "INV-2027-01", "pi_123", "Zoë", "01a2d0c0-33d7-7cec-aeed-13912f556a01"} {
		assert.Equal(t, value, asText(value))
	}
	assert.Equal(t, `\t=a;'=b\n`, asText("\t=a;=b\n"))
}

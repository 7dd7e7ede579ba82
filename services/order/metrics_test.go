package order

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLatencyBucketsAreFineAndKeepTheBoundsThatQueriesMayName(t *testing.T) {
	t.Parallel()
	assert.Subset(t, completionBuckets, []float64{.01, .025, .05, .1, .15, .2, .25, .35, .5, 1, 2.5, 5, 10, 30, 60, 120, 600, 3600})
	for i, bound := range completionBuckets[1:] {
		assert.LessOrEqual(t, bound/completionBuckets[i], 1.2501, bound)
	}
}

package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASweepFindsAPeakBeyondItsCandidates(t *testing.T) {
	t.Parallel()
	for _, peak := range []int{0, 24, 96, 768} {
		winner, found := climb([]int{0, 48, 96, 192}, func(setting int) float64 {
			if setting == 0 && peak != 0 {
				return math.NaN()
			}
			return 10_000 - math.Abs(float64(setting-peak))
		})
		assert.True(t, found)
		assert.Equal(t, peak, winner)
	}

	_, found := climb([]int{48, 96}, func(int) float64 { return math.NaN() })
	assert.False(t, found, "every try failed")
}

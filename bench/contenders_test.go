package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

func TestEachContenderCanRunAndHasItsSetting(t *testing.T) {
	t.Parallel()
	b := &bench{root: ".."}
	require.NoError(t, b.loadBest())
	assert.Len(t, contenders, len(report.Contenders))
	for _, name := range report.Contenders {
		assert.NotNil(t, contenders[name].measure, name)
		_, recorded := b.best[name]
		assert.Equal(t, contenders[name].candidates != nil, recorded, name)
	}
}

func TestTheFirstReleaseRunsOnlyIfChosenAndAtHand(t *testing.T) {
	t.Parallel()
	releases := func(atHand bool, chosen string) []string {
		return (&bench{options: options{Contenders: []string{chosen}}, hasFirstRelease: atHand}).releases()
	}
	assert.Equal(t, []string{report.Payonce, report.FirstRelease}, releases(true, "all"))
	assert.Equal(t, []string{report.Payonce}, releases(true, "peers"))
	assert.Equal(t, []string{report.Payonce}, releases(false, "all"))
}

func TestTheTroubledMixHasItsHealthyShare(t *testing.T) {
	t.Parallel()
	var healthy float64
	for number := range 1000 {
		if troubled(number) == rig.Healthy {
			healthy++
		}
	}
	assert.InDelta(t, healthyShare, healthy/1000, 1e-9)
}

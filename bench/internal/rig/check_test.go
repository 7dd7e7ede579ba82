package rig

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachOrderMustBeChargedOnceForItsAmount(t *testing.T) {
	t.Parallel()
	owed := map[string]int64{"a": 100, "b": 200}
	assert.NoError(t, compare(owed, []charge{{"b", 200}, {"a", 100}}))
	assert.ErrorContains(t, compare(nil, nil), "no order was paid")

	for problem, charges := range map[string][]charge{
		"a was charged twice":               {{"a", 100}, {"a", 100}},
		"b is paid, but was not charged":    {{"a", 100}},
		"b is for 200, but was charged 201": {{"a", 100}, {"b", 201}},
		"c was charged, but is not paid":    {{"a", 100}, {"b", 200}, {"c", 1}},
	} {
		assert.ErrorContains(t, compare(owed, charges), problem)
	}
}

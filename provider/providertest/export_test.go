package providertest

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// recorder keeps a rule's failure from failing the real test.
type recorder struct {
	testing.TB
	failure, skipped string
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Skip(why ...any) {
	r.skipped = fmt.Sprint(why...)
	runtime.Goexit()
}

// Outcome runs one rule, and returns why it failed or was skipped.
func Outcome(t *testing.T, name string, f Fixture) (failure, skipped string) {
	rules := allRules()
	i := slices.IndexFunc(rules, func(r rule) bool { return r.name == name })
	require.NotEqual(t, -1, i, "there is no rule %q", name)
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { rules[i].run(r, f) })
	running.Wait()
	return r.failure, r.skipped
}

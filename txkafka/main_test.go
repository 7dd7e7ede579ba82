package txkafka_test

import (
	"flag"
	"testing"

	"go.uber.org/goleak"

	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	testenv.RaiseParallelism(12)
	// Watermill's own tests stop reading from their fan-in, which a redelivery then blocks for good.
	const fanIn = "github.com/ThreeDotsLabs/watermill/internal/subscriber.(*multiplier).Subscribe"
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(fanIn+".func2"), goleak.IgnoreAnyFunction(fanIn+".func3"))
}

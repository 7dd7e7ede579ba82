package report

import "slices"

// The two releases. The first is a baseline, and no peer.
const (
	Payonce      = "payonce"
	FirstRelease = "first-release"
)

var (
	// orderedPeers read Kafka's partitions in order, as payonce does.
	orderedPeers = []string{"watermill-12", "watermill-best", "spring-12", "spring-best", "parallel"}
	// Peers are the contenders that payonce is held against.
	Peers = slices.Concat(orderedPeers, []string{"share", "river", "dbos"})
	// Contenders are those of the throughput measure, in the order of the table.
	Contenders = slices.Concat([]string{Payonce, FirstRelease}, Peers, []string{"ceiling"})
)

// The loads and the size that the targets name.
const (
	LightRate      = 50
	CPURate        = 250
	StoredMillions = 5
)

// These begin the name of a figure that ends with a component.
const (
	CPUFigure   = "cpu_us/"  // microseconds for a payment, or the "total" of them
	ShareFigure = "percent/" // of a core
	PeakFigure  = "peak_mb/"
	StageFigure = "mean_ms/" // this one ends with one of Stages
)

// Stages are the parts of an order's way from due to paid, without the provider's time, and then their sum.
var Stages = []string{"intake", "delivery", "charge", "result", "all"}

// These begin the figures of a trial's other window.
const (
	AtCPURate   = "cpu_rate_"   // of the light trial
	AtFirstRate = "first_rate_" // of the latency trial: at half the first release's top rate
	PartsAlone  = "alone_"      // of the idle trial: with no service running
)

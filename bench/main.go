// Command bench measures payonce and its peers in turn on the same real Kafka,
// PostgreSQL, provider and load. A figure counts only when its trial charged
// every order once. README.md has the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/internal/child"
)

type options struct {
	Measures   []string       `short:"m" default:"all" enum:"all,none,txkafka,throughput,light,cpu,latency,trouble,lateness,memory,stored,idle,scale,overload" help:"What to measure: ${enum}. With none, only the saved results are shown."`
	Contenders []string       `short:"c" default:"all" enum:"all,peers,${contenders}" help:"Whose throughput to measure: ${enum}. Without first-release, the other measures leave it out too."`
	Sweep      bool           `help:"Instead of measuring, find the contenders' best settings and record them in bench/best.json."`
	Set        map[string]int `placeholder:"CONTENDER=N" help:"Use this setting instead of the recorded best."`

	Runs       int           `default:"3" help:"How often each trial is run. A figure is the median of its runs."`
	Window     time.Duration `default:"7s" help:"How long a run measures, after its warm-up."`
	WarmUp     time.Duration `default:"7s" help:"Time under load before the window. A cold JVM gets several times this."`
	Million    int           `default:"1000000" help:"The large backlog. The small backlog and the waiting retries are a tenth of it, and the stored orders five times it."`
	DrainLimit time.Duration `help:"Stop draining a backlog after this long. Default: drain it all."`

	Out   string   `placeholder:"DIR" help:"Folder for results.json, table.md, chart.svg and logs. Results already there are kept until measured again. Default: reports/bench."`
	Merge []string `placeholder:"FILE" type:"existingfile" help:"Other results.json files to take newer measurements from."`

	Rig rig.Config `embed:""`
}

func (o options) Validate() error {
	if o.Runs < 1 || o.Window < time.Second || o.WarmUp < time.Second || o.Million < 1000 || o.DrainLimit < 0 {
		return errors.New("use at least --runs 1, --window 1s, --warm-up 1s, --million 1000 and --drain-limit 0s")
	}
	for name, setting := range o.Set {
		if c := contenders[name]; c.candidates == nil || setting < min(1, c.candidates[0]) {
			return fmt.Errorf("--set %s=%d: give a contender of bench/best.json a positive number", name, setting)
		}
	}
	return nil
}

// bench is one invocation.
type bench struct {
	options
	root    string
	commit  string
	rig     *rig.Rig
	results report.Results
	best    map[string]int // each tunable contender's setting
	runs    map[string]int // how often each trial has run in this invocation
	failed  []string
	took    map[string]time.Duration // by measure

	hasFirstRelease bool
}

func main() {
	var o options
	kong.Parse(&o, kong.Name("bench"), kong.Description("Measure payonce beside its peers."),
		kong.Vars{"contenders": strings.Join(report.Contenders, ",")})
	log.SetFlags(log.Ltime)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := (&bench{options: o, runs: map[string]int{}, took: map[string]time.Duration{}}).run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) error {
	if err := b.prepare(); err != nil {
		return err
	}
	var err error
	if !slices.Contains(b.Measures, "none") {
		err = b.measure(ctx)
	}
	if len(b.failed) > 0 {
		err = errors.Join(err, fmt.Errorf("these trials failed: %s", strings.Join(b.failed, ", ")))
	}
	if !b.Sweep {
		fmt.Print("\n", b.results.Markdown())
	}
	log.Print("the results, the table and the chart are in ", b.Out)
	return errors.Join(err, b.save())
}

func (b *bench) prepare() error {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "example.com/payonce").Output()
	if err != nil {
		return fmt.Errorf("run the benchmark from within the repository: %w", err)
	}
	b.root = strings.TrimSpace(string(root))
	commit, _ := exec.Command("git", "-C", b.root, "describe", "--always", "--dirty").Output() // a download has no history
	b.commit = strings.TrimSpace(string(commit))

	err = child.FindFirstRelease(b.root)
	if b.hasFirstRelease = err == nil; err != nil {
		log.Print("nothing is held against the first release: ", err)
	}

	if b.Out == "" {
		b.Out = filepath.Join(b.root, "reports", "bench")
	}
	if err := os.MkdirAll(b.Out, 0o755); err != nil {
		return err
	}
	b.results = report.Results{}
	for _, path := range append(b.Merge, filepath.Join(b.Out, "results.json")) {
		saved, err := report.Load(path)
		if err != nil {
			return err
		}
		b.results.Merge(saved)
	}
	return b.loadBest()
}

func (b *bench) measure(ctx context.Context) (err error) {
	log.Print("building payonce, and starting Kafka and PostgreSQL")
	if b.rig, err = rig.Start(ctx, b.Rig, b.root, filepath.Join(b.Out, "logs")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.rig.Close()) }()
	if err := b.warmBroker(ctx); err != nil {
		return fmt.Errorf("warm the broker up: %w", err)
	}
	if b.Sweep {
		return b.sweep(ctx)
	}

	// Trials whose figures are divided by each other are neighbours, so that the machine drifts least between them.
	b.inRounds(ctx, b.selected([]measure{
		{"trouble", b.trouble}, {"throughput", b.throughput}, {"txkafka", b.subscribers},
		{"scale", b.scale}, {"lateness", b.lateness}, {"memory", b.memory},
	})...)
	// A small figure of CPU would include what Kafka and PostgreSQL still clear away after a heavy trial, so these keep apart.
	b.inRounds(ctx, b.selected([]measure{{"light,cpu", b.light}, {"idle", b.idle}})...)
	// The load of these follows from payonce's median throughput, so they wait for all of its runs.
	b.inRounds(ctx, b.selected([]measure{{"latency", b.latency}, {"overload", b.overload}})...)
	// These come last, since the disk stays busy for a while after each has dropped its gigabytes.
	b.inRounds(ctx, b.selected([]measure{{"stored", b.stored}, {"stored", b.storedLatency}})...)

	for _, names := range slices.Sorted(maps.Keys(b.took)) {
		log.Printf("%s took %s", names, b.took[names].Round(time.Second))
	}
	return ctx.Err()
}

// A measure takes one run of each of its trials.
type measure struct {
	names string // any of which selects it, with commas between them
	take  func(context.Context)
}

func (b *bench) selected(measures []measure) (takes []func(context.Context)) {
	asked := func(name string) bool { return slices.Contains(b.Measures, name) }
	for _, m := range measures {
		if asked("all") || slices.ContainsFunc(strings.Split(m.names, ","), asked) {
			takes = append(takes, func(ctx context.Context) {
				began := time.Now()
				m.take(ctx)
				b.took[m.names] += time.Since(began)
			})
		}
	}
	return takes
}

func (b *bench) save() error {
	return errors.Join(
		b.results.Save(filepath.Join(b.Out, "results.json")),
		os.WriteFile(filepath.Join(b.Out, "table.md"), []byte(b.results.Markdown()), 0o644),
		os.WriteFile(filepath.Join(b.Out, "chart.svg"), []byte(b.results.Chart()), 0o644))
}

// reduced reports whether the large sizes are below those that the targets name.
func (b *bench) reduced() bool { return b.Million < 1_000_000 }

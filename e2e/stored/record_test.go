package stored

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

var (
	release = flag.String("release", "", "the absolute path of a released binary, for TestRecord")
	into    = flag.String("into", "", "the new folder for TestRecord's archives")
)

// TestRecord has a released binary write the archives of a new version.
func TestRecord(t *testing.T) {
	if *release == "" {
		t.Skip("a tool rather than a test: the package comment says how to run it")
	}
	require.True(t, testenv.RealDatabase(), "set PAYONCE_TEST_DATABASE")
	require.NoError(t, os.Mkdir(*into, 0o750), "-into must name a new folder")

	for archive, database := range map[string]string{"sqlite.zip": "", "postgres.zip": testenv.DatabaseURL(t)} {
		r := &recording{dir: t.TempDir(), database: database, manifest: manifest{Product: "payonce"}}
		for _, step := range []func(*testing.T){r.finishSome, r.leaveInLastRetryTopic, r.crashWithWorkUnderWay} {
			require.True(t, t.Run(archive, step))
		}
		r.save(t, filepath.Join(*into, archive))
	}
}

type recording struct {
	manifest
	dir, database string
}

func (r *recording) order(story, paymentMethod, status string) *rig.Order {
	o := rig.NewOrder(paymentMethod)
	o.CustomerID = story
	r.Orders = append(r.Orders, storedOrder{Order: o, Status: status})
	return o
}

func (r *recording) foreign(story, paymentMethod string) *rig.Order {
	o := rig.Foreign(paymentMethod)
	o.CustomerID = story
	r.Orders = append(r.Orders, storedOrder{Order: o, Foreign: true, Status: "paid"})
	return o
}

func (r *recording) finishSome(t *testing.T) {
	p := startDemo(t, r.dir, r.database)
	p.RequirePaidOnce(p.Submit(r.order("paid", check.Healthy, "paid")))
	p.RequireFailedUncharged(p.Submit(r.order("declined", check.Declined, "failed")))
	p.Discard(p.AwaitLetter(p.Submit(r.order("discarded", check.Broken, "failed"))))
	p.AwaitLetter(p.Submit(r.order("letter-to-replay", check.Broken, "paid")))
	p.AwaitLetter(p.Submit(r.order("letter-to-discard", check.Broken, "failed")))

	twice := r.foreign("two-letters", check.Broken)
	p.Write(0, twice, twice)
	testenv.Eventually(t, "a dead letter for each record", func() bool { return len(p.Seen(rig.DLQ)) == 5 })
	p.AwaitConsumed(rig.DLQ)
	p.Order.Stop()
}

func (r *recording) leaveInLastRetryTopic(t *testing.T) {
	p := startDemo(t, r.dir, r.database, "--retry-delays=50ms,1h")
	p.AwaitRecord(p.Submit(r.order("in-retry-1", check.FlakyTwice, "paid")), rig.Retry1)
	p.Order.Stop()
}

// crashWithWorkUnderWay kills the order service and then the payment service, each just after Kafka
// has committed a batch of its relay. The demo only lends them its broker, registry and provider.
func (r *recording) crashWithWorkUnderWay(t *testing.T) {
	p := startDemo(t, r.dir, filepath.Join(t.TempDir(), "idle.db"), "--topic-prefix=idle.")
	demo := p.Order
	database := "--database=" + r.database
	if r.database == "" {
		database += filepath.Join(r.dir, sqliteFile)
	}
	p.Provider.SetFaults(`{"slow_ms":600000}`)

	link := p.KafkaLink()
	p.Order = p.Exec("order", database, link.Flag).AwaitReady()
	slow := p.Submit(r.order("charged-unseen-and-unfinished", check.Slow, "paid"))
	flaky := p.Submit(r.order("in-retry-0", check.FlakyOnce, "paid"))
	declined := p.Submit(r.order("unread-failure", check.Declined, "failed"))
	p.AwaitRecord(declined, rig.Orders)
	sent := r.order("sent-but-in-outbox-and-unread-result", check.Healthy, "paid")
	commit := link.HoldCommit(proxy.Answered, sent)
	p.Submit(sent)
	commit()
	p.Submit(r.order("unsent", check.Healthy, "paid"))
	p.Order.Kill()

	// The slow order holds the committed offset back, so only the metadata says that the junk is finished.
	junk := &kgo.Record{Topic: rig.Orders, Key: []byte(junkKey), Value: []byte("no order")}
	p.Produce(junk)
	link = p.KafkaLink()
	p.Payment = p.Exec("payment", database, link.Flag).AwaitReady()
	p.AwaitResults(declined, sent)
	p.AwaitRecord(flaky, rig.Retry0)
	p.AwaitRecord(&rig.Order{ID: junkKey}, rig.DLQ)
	position := p.Committed(rig.Orders)[0]
	require.Equal(t, p.AwaitRecord(slow, rig.Orders).Offset, position.At)
	require.NotEmpty(t, position.Metadata)

	sent = r.foreign("result-sent-but-in-outbox", check.Healthy)
	commit = link.HoldCommit(proxy.Answered, sent)
	p.Write(0, sent)
	commit()
	unsent := r.foreign("unsent-result", check.Healthy)
	p.Write(0, unsent)
	testenv.Eventually(t, "the ledger to show the charge", func() bool {
		answer := rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/payments/"+unsent.ID, "")
		return strings.Contains(answer.Body, `"paid"`)
	})
	p.Payment.Kill()
	p.Write(0, r.foreign("unread", check.Healthy))
	demo.Stop()
}

func (r *recording) save(t *testing.T, path string) {
	content, err := json.MarshalIndent(r.manifest, "", "  ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(r.dir, manifestFile), content, 0o600))
	if r.database != "" {
		require.NoError(t, os.WriteFile(filepath.Join(r.dir, dumpFile), dump(t, r.database), 0o600))
	}
	var archive bytes.Buffer
	files := zip.NewWriter(&archive)
	require.NoError(t, files.AddFS(os.DirFS(r.dir)))
	require.NoError(t, files.Close())
	require.NoError(t, os.WriteFile(path, archive.Bytes(), 0o600))
}

// dump returns plain statements that make the tables again in any schema.
func dump(t *testing.T, database string) []byte {
	address, err := url.Parse(database)
	require.NoError(t, err)
	query := address.Query()
	schema := query.Get("search_path")
	query.Del("search_path")
	address.RawQuery = query.Encode()

	out, err := exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", "--schema="+schema, address.String()).Output()
	require.NoError(t, err)
	out = regexp.MustCompile(`(?m)^(--|\\|SET |CREATE SCHEMA |SELECT pg_catalog.set_config).*\n`).ReplaceAll(out, nil)
	return bytes.ReplaceAll(out, []byte(schema+"."), nil)
}

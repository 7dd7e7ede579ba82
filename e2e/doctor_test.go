package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/testenv"
)

// diagnosis is what one run of `payonce doctor` has said.
type diagnosis struct {
	t       *testing.T
	results map[string]preflight.Result
	output  string
	failed  bool
}

// doctor runs the command, and requires an exit status that agrees with its lines.
func doctor(t *testing.T, env []string, flags ...string) diagnosis {
	t.Helper()
	process := rig.Exec(t, env, append([]string{"doctor", "--json"}, flags...)...)
	status := process.Wait()
	d := diagnosis{t: t, results: map[string]preflight.Result{}, output: process.Output()}
	for line := range strings.Lines(d.output) {
		if strings.HasPrefix(line, "payonce: ") {
			continue
		}
		var result preflight.Result
		require.NoError(t, json.Unmarshal([]byte(line), &result), line)
		require.NotContains(t, d.results, result.Check)
		require.NotEmpty(t, result.Detail, line)
		d.results[result.Check], d.failed = result, d.failed || result.Status == preflight.Failed
	}
	require.Equal(t, map[bool]int{false: 0, true: 1}[d.failed], status, d.output)
	return d
}

// finds asserts a check's status, and some of its words.
func (d diagnosis) finds(name string, status preflight.Status, words ...string) {
	d.t.Helper()
	assert.Equal(d.t, status, d.results[name].Status, "%s: %s", name, d.results[name].Detail)
	for _, word := range words {
		assert.Contains(d.t, d.results[name].Detail, word, name)
	}
}

// tampering changes an answer on its way.
type tampering func(*http.Response)

// inFrontOf is a proxy for a server.
func inFrontOf(t *testing.T, server string, change tampering) string {
	target, err := url.Parse(server)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = func(answer *http.Response) error {
		change(answer)
		return nil
	}
	front := httptest.NewServer(proxy)
	t.Cleanup(front.Close)
	return front.URL
}

func forbidding(paths ...string) tampering {
	return func(answer *http.Response) {
		if slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(answer.Request.URL.Path, path) }) {
			answer.StatusCode = http.StatusForbidden
		}
	}
}

func withClockOff(by time.Duration) tampering {
	return func(answer *http.Response) {
		answer.Header.Set("Date", time.Now().Add(by).UTC().Format(http.TimeFormat))
	}
}

// awaitCheck returns the line in which a service has logged a check that it makes after its start.
func awaitCheck(t *testing.T, service *rig.Process, name string) (line string) {
	t.Helper()
	logged := regexp.MustCompile(`.* preflight=` + name + `\b`)
	testenv.Eventually(t, "the check "+name, func() bool {
		line = logged.FindString(service.Output())
		return line != ""
	})
	return line
}

func TestEveryCheckOfDoctorHasATestInWhichItFindsSomething(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("doctor*_test.go")
	require.NoError(t, err)
	var tests []byte
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		tests = append(tests, source...)
	}
	page, err := os.ReadFile("../docs/doctor.md")
	require.NoError(t, err)

	d := doctor(t, nil)
	require.NotEmpty(t, d.results)
	for name := range d.results {
		assert.True(t, regexp.MustCompile(`\.finds\("`+name+`", preflight\.(Failed|Warned)`).Match(tests), "no test makes %s fail or warn", name)
		assert.True(t, strings.Contains(string(page), "| `"+name+"` |"), "docs/doctor.md does not describe %s", name)
	}
}

func TestDoctorGoesOnPastPartsThatItCannotReachAndShowsNoPassword(t *testing.T) {
	t.Parallel()
	const password = "hunter2-hunter2"
	nowhere := rig.DeadEnd(t)
	d := doctor(t, nil, "--brokers="+nowhere, "--kafka-sasl=PLAIN", "--kafka-username=me", "--kafka-password="+password,
		"--registry=http://me:"+password+"@"+nowhere, "--database=postgres://me:"+password+"@"+nowhere+"/payonce",
		"--provider-url=http://"+nowhere, "--provider-key="+password)
	d.finds("kafka", preflight.Failed, "--brokers")
	d.finds("registry", preflight.Failed, "--registry")
	d.finds("database", preflight.Failed, "--database")
	d.finds("provider", preflight.Failed, "--provider-url")
	for name := range d.results {
		if !slices.Contains([]string{"kafka", "registry", "database", "provider"}, name) {
			d.finds(name, preflight.Skipped, "not until the check")
		}
	}
	require.NotContains(t, d.output, password)

	plain := rig.Exec(t, nil, "doctor", "--services", " Order")
	require.Equal(t, 1, plain.Wait())
	require.Regexp(t, `(?m)^fail +kafka +set --brokers`, plain.Output())
	require.Regexp(t, `(?m)^skip +provider +the order service does not call`, plain.Output())
	require.Equal(t, 2, rig.Exec(t, nil, "doctor", "--services=orders").Wait())
}

// everything is all that a command could change in the parts.
func everything(t *testing.T, p *rig.Pipeline) map[string]any {
	t.Helper()
	ctx, admin := t.Context(), kadm.NewClient(testenv.Client(t, p.Kafka))
	state := map[string]any{"subjects": rig.Get[[]string](t, p.Registry+"/subjects")}
	keep := func(kind, name string, value any) {
		if strings.HasPrefix(name, p.Kafka.Prefix) {
			state[kind+" "+name] = value
		}
	}
	topics, err := admin.ListTopics(ctx)
	require.NoError(t, err)
	var groups kadm.ListedGroups
	var transactions kadm.ListedTransactions
	testenv.Eventually(t, "the coordinators to have loaded", func() bool {
		if groups, err = admin.ListGroups(ctx); err == nil {
			transactions, err = admin.ListTransactions(ctx, nil, nil)
		}
		return err == nil
	})
	for name := range topics {
		if strings.HasPrefix(name, p.Kafka.Prefix) {
			keep("topic", name, len(testenv.ReadAll(t, p.Kafka, name)))
		}
	}
	for name := range groups {
		keep("group", name, true)
	}
	for id := range transactions {
		if strings.HasPrefix(id, p.Kafka.Prefix) {
			described, err := admin.DescribeTransactions(ctx, id)
			require.NoError(t, err)
			keep("transactional id", id, fmt.Sprint(described[id].ProducerID, described[id].ProducerEpoch))
		}
	}

	if testenv.RealDatabase() {
		state["rows"] = p.DatabaseText()
		state["sequences"] = query(t, p.Database, `SELECT string_agg(format('%s %s', sequencename, last_value), ',' ORDER BY sequencename)
			FROM pg_sequences WHERE schemaname = current_schema()`)
		return state
	}
	require.NoError(t, filepath.WalkDir(filepath.Dir(p.Database), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			state[path] = sha256.Sum256(content)
		}
		return err
	}))
	return state
}

func TestDoctorFollowsADeploymentFromBeforeSetupAndChangesNothing(t *testing.T) {
	t.Parallel()
	p := rig.Parts(t)
	onlyReads := "--provider-url=" + inFrontOf(t, p.Provider.URL, func(answer *http.Response) { assert.Equal(t, http.MethodGet, answer.Request.Method) })
	harmless := func(flags ...string) diagnosis {
		t.Helper()
		before := everything(t, p)
		d := doctor(t, p.Env, append(flags, onlyReads)...)
		require.Equal(t, before, everything(t, p))
		return d
	}

	d := harmless()
	d.finds("topics", preflight.Failed, "payonce setup", "payment-dlq")
	d.finds("schemas", preflight.Failed, "payonce setup")
	d.finds("owners", preflight.Skipped, "setup")
	d.finds("topic-rights", preflight.OK)
	d.finds("provider", preflight.OK, "acct_", "test mode")
	require.Contains(t, d.output, "all that failed is what setup makes")
	require.False(t, doctor(t, p.Env, "--before-setup").failed)

	require.Zero(t, p.Exec("setup").Wait())
	p.Order, p.Payment, p.Retry = p.Exec("order", "--log-level=debug"), p.Exec("payment", "--log-level=debug"), p.Exec("retry")
	p.AwaitReady()
	p.RequirePaidOnce(p.Place(check.Healthy))
	p.Discard(p.AwaitLetter(p.Place(check.Broken)))
	d = doctor(t, p.Env)
	require.False(t, d.failed, d.output)
	for _, name := range []string{"topic-settings", "group-rights", "transaction-rights", "compatibility", "tables", "owners", "provider-reads", "provider-clock"} {
		d.finds(name, preflight.OK)
	}
	d.finds("ledger", preflight.OK, "belongs to this key's account")

	// A lone broker and a database without a standby are worth a line of doctor's, but no warning at every start.
	awaitCheck(t, p.Payment, "provider-clock")
	for _, service := range []*rig.Process{p.Order, p.Payment} {
		awaitCheck(t, service, "database-clock")
		require.NotRegexp(t, `WARN.* preflight=`, service.Output())
	}

	p.Stop()
	if testenv.RealDatabase() { // a service would move these forward
		p.SQL(`SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S' AND relnamespace = current_schema()::regnamespace`)
	}
	require.False(t, harmless().failed)
	requireRightsAskedFor(t, everything(t, p), p.Kafka.Prefix)

	doctor(t, p.Env, "--provider-url="+rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").URL()).finds("ledger", preflight.Failed, "another provider or account")
	doctor(t, p.Env, "--deployment=staging").finds("ledger", preflight.Failed, "another deployment", "payonce bind")
	stranger := "--database=" + filepath.Join(t.TempDir(), "other.db")
	require.Zero(t, p.Exec("setup", stranger).Wait())
	doctor(t, p.Env, stranger).finds("owners", preflight.Failed, "another order database", "another payment database", "--services")
	d = doctor(t, p.Env, stranger, "--services=order")
	require.NotContains(t, d.results["owners"].Detail, "payment")
	p.SQL(`INSERT INTO recovery_alarms (service, cause, detail, raised_ms, since_ms) VALUES ('payment', 'kafka_lost', '', 1, 0)`)
	doctor(t, p.Env).finds("owners", preflight.Failed, "Kafka has lost records", "payonce recover")
}

func TestDoctorAndAStartFindWhatIsWrongWithTheProviderAndTheRegistry(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	provider := func(change tampering) string {
		return "--provider-url=" + inFrontOf(t, p.Provider.URL, change)
	}

	d := doctor(t, p.Env, "--provider-key=sk_live_wrong", "--registry="+inFrontOf(t, p.Registry, forbidding("/config")))
	d.finds("provider", preflight.Failed, "--provider-key")
	d.finds("ledger", preflight.Skipped)
	d.finds("compatibility", preflight.Unknown, "cannot be read")

	subject := p.Kafka.Name("payments-value")
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, p.Registry+"/config/"+subject, `{"compatibility":"NONE"}`).Status)
	d = doctor(t, p.Env, provider(forbidding("/v1/refunds", "/v1/payment_intents/search", "/v1/account")))
	d.finds("provider", preflight.OK, "test mode, by the key with digest")
	d.finds("provider-reads", preflight.Failed, "may not list refunds", "may not search payments")
	d.finds("compatibility", preflight.Warned, subject+" is NONE", "FULL_TRANSITIVE")

	doctor(t, p.Env, provider(withClockOff(45*time.Second))).finds("provider-clock", preflight.Warned, "ahead of")
	hourBehind := provider(withClockOff(-time.Hour))
	doctor(t, p.Env, hourBehind).finds("provider-clock", preflight.Failed, "behind", "NTP")

	payment := p.Exec("payment", hourBehind).AwaitReady()
	require.Contains(t, awaitCheck(t, payment, "provider-clock"), "WARN")
	require.Contains(t, awaitCheck(t, payment, "compatibility"), "WARN")
}

package dlqcli_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/dlqcli"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery/recoverytest"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
	"example.com/payonce/services/retry"
)

const hostile = "x\x1b[2J\u009b\n\u202e"

// work gives each record the fate that its key names.
type work struct{}

func (work) Handle(*message.Message) error { return nil }

func (work) LookUp(context.Context, *kgo.Record) (deadletter.Outcome, error) {
	return deadletter.Unsettled, nil
}

func (work) Cancel(_ context.Context, record *kgo.Record) (deadletter.Outcome, error) {
	switch string(record.Key) {
	case "paid":
		return deadletter.Succeeded, nil
	case "away":
		return deadletter.Unsettled, errors.New("provider is down")
	case "by-hand":
		return deadletter.Unsettled, retrytopic.DeadLetter("charged_elsewhere", errors.New("pi_1 is not ours"))
	}
	return deadletter.Failed, nil
}

func (work) Resolve(_ context.Context, _ *kgo.Record, r deadletter.Resolution) (deadletter.Outcome, error) {
	switch r.Outcome {
	case deadletter.Unrelated:
		return deadletter.Unsettled, nil
	case deadletter.Failed:
		return deadletter.Unsettled, deadletter.ErrContradicted
	default:
		return r.Outcome, nil
	}
}

func (work) Ended(context.Context, []string) (map[string]deadletter.Outcome, error) { return nil, nil }

func (work) Progress(_ context.Context, ids []string) (map[string]deadletter.Progress, error) {
	progress := map[string]deadletter.Progress{}
	for _, id := range ids {
		progress[id] = deadletter.Progress{Outcome: deadletter.Succeeded}
	}
	progress["stuck"] = deadletter.Progress{Held: true}
	return progress, nil
}

func (work) Paused() bool { return false }

func (work) Hold(*gorm.DB, []string) error { return nil }

func (work) Salvage(context.Context, *kgo.Record, string) (key, value []byte, err error) {
	return nil, nil, nil
}

func (work) Release(*gorm.DB, []string) error { return nil }

func (work) Describe(_ context.Context, record *kgo.Record) (deadletter.Summary, error) {
	about := deadletter.Summary{ID: string(record.Key), Amount: 1999, Currency: "USD", Content: string(record.Value), InDoubt: true}
	switch about.ID {
	case "old":
		about.CreatedAt = time.Now().AddDate(-1, 0, 0)
	case "junk":
		about = deadletter.Summary{}
	}
	return about, nil
}

type terminal struct {
	t      *testing.T
	url    string
	arrive func(keys ...string) // adds letters, and waits until they are stored
}

// serve starts a retry service whose letters 1, 2 and so on have these keys.
func serve(t *testing.T, keys ...string) terminal {
	cluster := testenv.Kafka(t)
	testenv.Topics(t, cluster, 1, kafka.RetryTopic(0), kafka.DeadLetterTopic)

	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t), Connections: 3})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	require.NoError(t, deadletter.Migrate(t.Context(), db))
	cfg := testenv.Defaults[retry.Config](t)
	cfg.Consumers = []string{"dlq"}
	service, err := retry.New(t.Context(), cfg, retry.Deps{
		DB: db, Kafka: cluster, Chain: kafka.PaymentChain([]time.Duration{0}), Work: work{}, Logger: testenv.Logger(t),
		Monitor: recoverytest.Monitor(t, db),
	})
	require.NoError(t, err)
	routes := httpserve.New(httpserve.Config{AdminKey: "key"}, testenv.Logger(t), nil)
	service.Mount(routes)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, service.Run(t.Context())) })
	t.Cleanup(running.Wait)

	term, stored := terminal{t: t, url: server.URL}, 0
	term.arrive = func(keys ...string) {
		var records []*kgo.Record
		for _, key := range keys {
			records = append(records, &kgo.Record{
				Topic: cluster.Name(kafka.DeadLetterTopic), Key: []byte(key), Value: []byte(hostile),
				Headers: []kgo.RecordHeader{{Key: "payonce-cause", Value: []byte("timeout")}, {Key: hostile, Value: []byte(hostile)}},
			})
		}
		testenv.Produce(t, cluster, records...)
		stored += len(keys)
		testenv.Eventually(t, "the letters", func() bool {
			return strings.HasPrefix(term.want(0, "summary --state all --json"), fmt.Sprintf(`{"count":%d,`, stored))
		})
	}
	term.arrive(keys...)
	return term
}

// run returns the exit status, standard output, and standard error with the final error.
func (term terminal) run(ctx context.Context, line string) (status int, stdout, stderr string) {
	term.t.Helper()
	var cli struct {
		DLQ dlqcli.Command `cmd:""`
	}
	var out, errOut strings.Builder
	parser := kong.Must(&cli, kong.Writers(&out, &errOut), kong.DefaultEnvars("PAYONCE"), kong.BindTo(ctx, (*context.Context)(nil)))
	command, err := parser.Parse(append([]string{"dlq", "--url", term.url, "--admin-key", "key"}, strings.Fields(line)...))
	require.NoError(term.t, err)
	if err = command.Run(); err != nil {
		assert.NotContains(term.t, err.Error(), "\n")
		errOut.WriteString(err.Error())
		status = 1
		if coded := kong.ExitCoder(nil); errors.As(err, &coded) {
			status = coded.ExitCode()
		}
	}
	assert.False(term.t, strings.ContainsAny(out.String()+errOut.String(), "\x1b\u009b\u202e"), "%s: %q", line, &out)
	return status, out.String(), errOut.String()
}

// want returns the output of a command that succeeds, or the complaint of one that fails.
func (term terminal) want(status int, line string) string {
	term.t.Helper()
	got, stdout, stderr := term.run(term.t.Context(), line)
	require.Equal(term.t, status, got, "%s: %s", line, stderr)
	if status != 0 {
		return stderr
	}
	return stdout
}

func TestLooking(t *testing.T) {
	t.Parallel()
	term := serve(t, "a", hostile, "junk")

	list := term.want(0, "list")
	assert.Equal(t, 4, strings.Count(list, "\n"))
	assert.Regexp(t, `\n1 +a +open +timeout +19.99 USD +yes`, list)
	_, _, hint := term.run(t.Context(), "list --limit 1")
	assert.Contains(t, hint, "--after 3")
	assert.Contains(t, term.want(0, "list --no-in-doubt --order a"), "No dead letters match")
	assert.Contains(t, term.want(0, "summary"), "3 dead letters worth 39.98 USD (39.98 USD in doubt)")
	assert.Contains(t, term.want(0, "show 2"), `x\x1b[2J`)
	assert.Contains(t, term.want(0, "show 3"), "78 1b 5b 32 4a")

	var shown struct{ Content string }
	require.NoError(t, json.Unmarshal([]byte(term.want(0, "show 2 --json")), &shown))
	assert.Equal(t, hostile, shown.Content)
	assert.Contains(t, term.want(1, "show 9"), "dead letter 9: not found")
	assert.Contains(t, term.want(2, "list --since soon"), `"since" must be a time`)
	assert.Contains(t, term.want(1, "list --admin-key wrong"), "PAYONCE_ADMIN_KEY")
}

func TestActingOnSingleLetters(t *testing.T) {
	t.Parallel()
	term := serve(t, "a", "paid", "away", "old", "b")

	assert.Equal(t, "Dead letter 1 is replayed.\n", term.want(0, "replay 1 --by ann --reason healed"))
	assert.Regexp(t, `replay +ann +replayed +- +healed`, term.want(0, "show 1"))
	assert.Contains(t, term.want(3, "discard 1 5"), "already replayed")
	assert.Regexp(t, `state +discarded`, term.want(0, "show 5"))
	assert.Contains(t, term.want(0, "discard 2"), "turned out to be paid")
	assert.Contains(t, term.want(1, "discard 3"), "stays open")
	assert.Contains(t, term.want(2, "replay 4"), "--allow-old")
	assert.Contains(t, term.want(2, "replay 4 --allow-old --dry-run"), "not both")
	term.want(0, "replay 4 --allow-old")
}

func TestBulkActions(t *testing.T) {
	t.Parallel()
	term := serve(t, "a", "b", "old", "away")

	assert.Contains(t, term.want(2, "discard --limit 1"), "--all")
	assert.Contains(t, term.want(2, "discard --all --limit 0"), "at least 1")
	assert.Equal(t, "Would replay 3 dead letters worth 59.97 USD (59.97 USD in doubt) at up to 1000 a second. Left out as too old: 1 (see --allow-old).\n",
		term.want(0, "replay --all --dry-run"))
	assert.Equal(t, "Job 1 is done: 2 of 2 replayed, 2 paid.\n", term.want(0, "replay --cause timeout --limit 2"))
	assert.Contains(t, term.want(4, "discard --all"), "left 1 dead letter open")
	assert.Regexp(t, `2 +done +1 of 2 discarded, 1 failed`, term.want(0, "jobs"))
}

func TestFollowingALetterThatCameBack(t *testing.T) {
	t.Parallel()
	term := serve(t, "stuck", "a", "junk")

	assert.Contains(t, term.want(0, "discard --all --dry-run"), "1 of them may stand for no order")
	assert.Regexp(t, `a discard +touches no order`, term.want(0, "show 3"))
	assert.Contains(t, term.want(0, "replay --all --detach"), "come straight back: 1")
	testenv.Eventually(t, "the replays", func() bool { return strings.Contains(term.want(0, "jobs"), "2 of 2 replayed, 1 waiting, 1 paid") })
	term.arrive("stuck")
	assert.Contains(t, term.want(4, "watch"), "list --from-job 1")
	assert.Regexp(t, `ERROR\n4 +stuck .*\n$`, term.want(0, "list --from-job 1"))
	assert.Contains(t, term.want(0, "summary --job 1"), "2 dead letters")
	assert.Regexp(t, `came back as +4`, term.want(0, "show 1"))
	assert.Regexp(t, `replay of +1\nfrom job +1`, term.want(0, "show 4"))

	assert.Equal(t, "Job 2 is done: 1 of 1 discarded.\n", term.want(0, "discard --from-job 1"))
	_, _, hint := term.run(t.Context(), "jobs --limit 1")
	assert.Contains(t, hint, "--after 2")
	assert.Contains(t, term.want(0, "jobs --after 2"), "1 came back")
}

func TestResolving(t *testing.T) {
	t.Parallel()
	term := serve(t, "by-hand")

	assert.Contains(t, term.want(3, "discard 1"), "payonce dlq resolve")
	assert.Contains(t, term.want(2, "resolve 1 --outcome failed"), "refused")
	assert.Contains(t, term.want(2, "resolve 1 --outcome paid"), "provider_ref")
	assert.Contains(t, term.want(0, "resolve 1 --outcome unrelated"), "stays open")
	assert.Equal(t, "Dead letter 1 is settled: order by-hand is paid.\n", term.want(0, "resolve 1 --outcome PAID --provider-ref pi_1 --by ann --reason phoned"))
	assert.Regexp(t, `resolve paid pi_1 +ann +settled +- +phoned`, term.want(0, "show 1"))
}

func TestAJobLeavesOutLettersThatCameAfterItsDryRun(t *testing.T) {
	t.Parallel()
	term := serve(t, "shown")
	term.want(0, "discard --since 2h --dry-run")
	term.arrive("unseen")

	status, result, progress := term.run(t.Context(), "discard --since 2h --by ann --reason stale")
	require.Zero(t, status, progress)
	assert.Equal(t, "Job 1 is done: 1 of 1 discarded.\n", result)
	assert.Contains(t, progress, "came after the dry run: 1")
	assert.Contains(t, term.want(0, "list"), "unseen")
}

func TestACommandRunAgainStartsAnotherJobOnlyIfItsFirstAnswerArrived(t *testing.T) {
	t.Parallel()
	term := serve(t, "a", "b", "c")
	server, err := url.Parse(term.url)
	require.NoError(t, err)
	lossy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		httputil.NewSingleHostReverseProxy(server).ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}))
	defer lossy.Close()

	const line = "replay --all --limit 1"
	assert.Contains(t, terminal{t: t, url: lossy.URL}.want(1, line), "the same command finds it")
	term.want(0, "watch 1")
	assert.Equal(t, "Job 1 is done: 1 of 1 replayed, 1 paid.\n", term.want(0, line))
	assert.Equal(t, "Job 2 is done: 1 of 1 replayed, 1 paid.\n", term.want(0, line))
}

func TestAJobOutlivesItsTerminal(t *testing.T) {
	t.Parallel()
	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint("o", i))
	}
	term := serve(t, keys...)
	assert.Contains(t, term.want(0, "replay --all --rate 1 --detach"), "payonce dlq watch 1")

	testenv.Eventually(t, "an interrupt that finds watch following", func() bool {
		ctx, interrupt := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer interrupt()
		status, _, complaint := term.run(ctx, "watch")
		return status == 130 && strings.Contains(complaint, "job 1 goes on")
	})
	assert.Contains(t, term.want(0, "cancel 1 --by bo"), "Job 1 is cancelled")
	assert.Contains(t, term.want(4, "watch 1"), "cancelled by bo")
}

func TestAWrongServerIsNamed(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(httpserve.New(httpserve.Config{}, testenv.Logger(t), nil))
	defer other.Close()
	assert.Contains(t, terminal{t: t, url: other.URL}.want(1, "list"), "does not serve dead letters")

	rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer rude.Close()
	complaint := terminal{t: t, url: strings.Replace(rude.URL, "//", "//ann:hunter2@", 1)}.want(1, "list")
	assert.Contains(t, complaint, "correct --url")
	assert.NotContains(t, complaint, "hunter2")
	assert.Contains(t, terminal{t: t, url: "ftp://"}.want(2, "list"), "--url must look like")
}

func TestTheEnvironmentCannotWidenABulkAction(t *testing.T) {
	t.Setenv("PAYONCE_ALL", "true")
	assert.Contains(t, terminal{t: t}.want(2, "discard"), "say which letters")
}

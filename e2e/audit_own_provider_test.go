package e2e

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/audit"
)

func TestTheAuditReadsAProviderOfOnesOwn(t *testing.T) {
	t.Parallel()
	binary, kafka := ownProviderBinary(t), testenv.Kafka(t)
	notStripe := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s was called, although the code names another provider", r.URL)
	}))
	t.Cleanup(notStripe.Close)
	flags := []string{
		"--brokers=" + strings.Join(kafka.Brokers, ","), "--topic-prefix=" + kafka.Prefix, "--deployment=shop",
		"--provider-url=" + notStripe.URL, "--audit-grace=" + auditGrace.String(), "--audit-interval=100ms",
	}
	demo := startDemoOf(t, binary, flags...)
	runAudit := func(args ...string) (output string, status int) {
		command := startOther(t, binary, append([]string{"audit"}, args...)...)
		status = command.Wait().ExitCode()
		return command.Output(), status
	}

	for _, method := range []string{"full_account", "empty_account"} {
		answer, err := rig.NewOrder(method).Post(demo)
		require.NoError(t, err)
		require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
	}
	var paid []check.Order
	testenv.Eventually(t, "one paid and one failed order", func() bool {
		paid = rig.List[check.Order](t, demo+"/v1/orders?status=paid")
		return len(paid) == 1 && len(rig.List[check.Order](t, demo+"/v1/orders?status=failed")) == 1
	})

	var report audit.Report
	due := time.Now().Add(2 * auditGrace)
	testenv.Eventually(t, "the audit's verdict", func() bool {
		report = rig.Get[audit.Report](t, demo+"/v1/audit")
		return report.JudgedThrough.After(due) && report.Suspected == 0
	})
	charged := report.Stages[slices.IndexFunc(report.Stages, func(s audit.Stage) bool { return s.Name == "charged" })]
	assert.EqualValues(t, 1, charged.Count)
	assert.Equal(t, map[string]int64{paid[0].Currency: paid[0].Amount}, charged.Sums)
	output, status := runAudit("--url=" + demo)
	assert.Zero(t, status, output)
	assert.Contains(t, output, "No findings.")

	// An audit in another process has a bank of its own, which has charged nobody.
	output, status = runAudit(append(flags, "--registry="+demo+"/registry", "--orders-url="+demo)...)
	assert.Equal(t, 1, status, output)
	assert.Regexp(t, "paid_without_charge +"+paid[0].ID, output)
}

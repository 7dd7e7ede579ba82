package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestControlCharactersInAnOrderIDAreEscapedEverywhere(t *testing.T) {
	t.Parallel()
	const clearScreen, rightToLeft = "\u009b", "\u202e"
	p := startAudited(t)
	paid, broken := rig.Foreign(check.Healthy), rig.Foreign(check.Broken)
	paid.ID += clearScreen + "2J" + rightToLeft
	broken.ID += clearScreen + "2J" + rightToLeft
	p.Write(0, paid, paid, broken) // the copy gives the audit a finding to print
	var letters []rig.Letter
	testenv.Eventually(t, "the dead letter", func() bool {
		letters = p.Letters("")
		return len(letters) > 0
	})
	service := p.Exec("audit", "--serve")
	awaitAudit(t, service, "duplicated "+paid.ID)

	printed := map[string]string{"the log": p.Payment.Output()}
	for _, command := range []string{"audit --url=" + service.URL(), "dlq list --url=" + p.Retry.URL()} {
		for _, command := range []string{command, command + " --json"} {
			run := p.Exec(strings.Fields(command)...)
			run.Wait()
			printed[command] = run.Output()
		}
	}
	for _, page := range []string{
		service.URL() + "/v1/audit", p.Retry.URL() + "/v1/dead-letters", p.Provider.URL + "/mock/charges",
		p.Payment.URL() + "/v1/payments/" + url.PathEscape(paid.ID),
	} {
		printed[page] = rig.Call(t, http.MethodGet, page, "").Body
	}
	for where, output := range printed {
		require.Contains(t, output, `\u0`, where)
		require.False(t, strings.ContainsAny(output, clearScreen+rightToLeft), "%s has a bare control: %q", where, output)
	}

	// Only what is shown changes, so the letter still finds its payment.
	p.Provider.SetFaults(`{"healed":true}`)
	p.Replay(letters[0])
	p.RequirePaidOnce(paid, broken)
}

package e2e

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
)

// processHost runs containers of our image as processes, for the tests of the Compose file and of the chart.
type processHost struct {
	t         *testing.T
	parts     *rig.Pipeline
	addresses map[string]string // on loopback, by the host name that containers use
}

type container struct {
	args, env []string
	listen    string            // in place of port 8080
	volumes   map[string]string // folders on this machine, by their paths in the container
}

func newProcessHost(t *testing.T, hostNames []string) *processHost {
	h := &processHost{t: t, parts: rig.Parts(t), addresses: map[string]string{}}
	for _, name := range hostNames {
		h.addresses[name] = reserveAddress(t)
	}
	return h
}

func (h *processHost) start(c container) *rig.Process {
	var env, args []string
	for _, variable := range c.env {
		name, value, _ := strings.Cut(variable, "=")
		env = append(env, name+"="+h.translate(c, value))
	}
	for _, arg := range c.args {
		args = append(args, h.translate(c, arg))
	}
	return rig.Exec(h.t, append(env, "PAYONCE_LISTEN="+c.listen), args...)
}

var containerAddress = regexp.MustCompile(`http://([a-z0-9-]+):8080`)

// translate turns a path or an address as a container sees it into one on this machine.
func (h *processHost) translate(c container, value string) string {
	for target, folder := range c.volumes {
		if value == target || strings.HasPrefix(value, target+"/") {
			return folder + strings.TrimPrefix(value, target)
		}
	}
	return containerAddress.ReplaceAllStringFunc(value, func(url string) string {
		address := h.addresses[containerAddress.FindStringSubmatch(url)[1]]
		require.NotEmpty(h.t, address, "%s names a service that does not exist: %s", c.args[0], url)
		return "http://" + address
	})
}

var lastPort atomic.Int32

// reserveAddress finds a free port below the range from which the system hands
// them out, and below the fault suite's, so that no other test takes it first.
func reserveAddress(t *testing.T) string {
	for port := 9100 + lastPort.Add(1); port < 10000; port = 9100 + lastPort.Add(1) {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			require.NoError(t, listener.Close())
			return listener.Addr().String()
		}
	}
	t.Fatal("no free port from 9100 to 9999")
	return ""
}

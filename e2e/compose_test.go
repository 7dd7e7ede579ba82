package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/graph"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func loadCompose(t *testing.T, profiles ...string) *types.Project {
	options, err := cli.NewProjectOptions([]string{"../docker-compose.yml"}, cli.WithProfiles(profiles),
		cli.WithEnv([]string{"PAYONCE_RETRY_DELAYS=50ms,100ms"}))
	require.NoError(t, err)
	project, err := options.LoadProject(t.Context())
	require.NoError(t, err)
	return project
}

func TestComposeIsClosedToOtherMachinesAndStartsInOrder(t *testing.T) {
	t.Parallel()
	project := loadCompose(t, "*")
	for name, service := range project.Services {
		for _, port := range service.Ports {
			require.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		for other, dependency := range service.DependsOn {
			if dependency.Condition == types.ServiceConditionHealthy {
				require.NotNil(t, project.Services[other].HealthCheck, "%s waits for the health of %s", name, other)
			} else {
				require.Equal(t, types.ServiceConditionCompletedSuccessfully, dependency.Condition, name)
			}
		}
		if service.Build != nil {
			// Inside a container a service listens beyond loopback, and refuses to without these.
			require.NotEmpty(t, *service.Environment["PAYONCE_API_KEY"], name)
			require.NotEmpty(t, *service.Environment["PAYONCE_ADMIN_KEY"], name)
		}
	}
	require.Empty(t, project.Services["payment"].Ports, "a published port would break --scale")

	settings, kafka := project.Services["order"].Environment, project.Services["kafka"].Environment
	require.Contains(t, *kafka["KAFKA_ADVERTISED_LISTENERS"], "INTERNAL://"+*settings["PAYONCE_BROKERS"]+",")
	require.Equal(t, strings.Replace(*settings["PAYONCE_REGISTRY"], "registry", "0.0.0.0", 1), *project.Services["registry"].Environment["SCHEMA_REGISTRY_LISTENERS"])
	postgres := project.Services["postgres"].Environment
	require.Contains(t, *settings["PAYONCE_DATABASE"], *postgres["POSTGRES_USER"]+":"+*postgres["POSTGRES_PASSWORD"]+"@postgres:5432/"+*postgres["POSTGRES_USER"])
}

// This is `docker compose up --scale payment=3` without an engine: our containers
// become processes with the file's own commands, variables, health checks and order.
func TestComposeServicesRunAsTheFileDescribesThem(t *testing.T) {
	t.Parallel()
	project := loadCompose(t)
	c := &composition{t: t, parts: rig.Parts(t), addresses: map[string]string{}}
	for name := range project.Services {
		c.addresses[name] = reserveAddress(t)
	}

	var order []string
	require.NoError(t, graph.InDependencyOrder(t.Context(), project, func(_ context.Context, name string, _ types.ServiceConfig) error {
		order = append(order, name)
		return nil
	}, graph.WithMaxConcurrency(1)))
	for _, name := range order {
		if service := project.Services[name]; service.Build != nil {
			c.start(service, c.addresses[name])
		}
	}
	for range 2 {
		c.start(project.Services["payment"], reserveAddress(t))
	}

	get := func(service, path string) string {
		key := *project.Services[service].Environment["PAYONCE_ADMIN_KEY"]
		return rig.Call(t, http.MethodGet, "http://"+c.addresses[service]+path, "", "Authorization: Bearer "+key).Body
	}
	testenv.Eventually(t, "the sample traffic to be paid, to fail and to reach the dead letters", func() bool {
		return strings.Contains(get("order", "/v1/orders?status=paid"), `"pm_mock_flaky_1"`) &&
			strings.Contains(get("order", "/v1/orders?status=failed"), `"id"`) &&
			strings.Contains(get("dlq", "/v1/dead-letters"), `"retryable_decline"`)
	})
	require.Contains(t, get("provider", "/mock/charges"), `"order_id"`)
	testenv.Eventually(t, "the mock's webhooks to be accepted", func() bool {
		return regexp.MustCompile(`payonce_provider_webhooks_total\{result="accepted"\} [1-9]`).MatchString(get("payment", "/metrics"))
	})
	require.Equal(t, http.StatusUnauthorized, rig.Call(t, http.MethodGet, "http://"+c.addresses["order"]+"/v1/orders", "").Status)
}

type composition struct {
	t         *testing.T
	parts     *rig.Pipeline
	addresses map[string]string // by service
}

var containerAddress = regexp.MustCompile(`http://([a-z0-9-]+):8080`)

func (c *composition) start(service types.ServiceConfig, listen string) {
	local := func(value string) string {
		if slices.ContainsFunc(service.Volumes, func(v types.ServiceVolumeConfig) bool { return v.Target == value }) {
			return c.t.TempDir()
		}
		return containerAddress.ReplaceAllStringFunc(value, func(url string) string {
			address := c.addresses[containerAddress.FindStringSubmatch(url)[1]]
			require.NotEmpty(c.t, address, "%s names a service that does not exist: %s", service.Name, url)
			return "http://" + address
		})
	}

	var env, args []string
	for name, value := range service.Environment {
		env = append(env, name+"="+local(*value))
	}
	require.Equal(c.t, "0.0.0.0:8080", *service.Environment["PAYONCE_LISTEN"])
	env = append(env, "PAYONCE_LISTEN="+listen, "PAYONCE_DATABASE_CONNECTIONS=2", "PAYONCE_PARTITIONS=3",
		"PAYONCE_BROKERS="+strings.Join(c.parts.Kafka.Brokers, ","), "PAYONCE_TOPIC_PREFIX="+c.parts.Kafka.Prefix,
		"PAYONCE_REGISTRY="+c.parts.Registry, "PAYONCE_DATABASE="+c.parts.Database)
	for _, arg := range service.Command {
		args = append(args, local(arg))
	}

	process := rig.Exec(c.t, env, args...)
	switch {
	case service.HealthCheck != nil:
		require.Equal(c.t, []string{"CMD", "/payonce"}, []string(service.HealthCheck.Test[:2]))
		process.AwaitReady()
		// Compose tries again too: a rebalance makes a service unready for a moment.
		testenv.Eventually(c.t, "the health check of "+service.Name, func() bool {
			return rig.Exec(c.t, env, service.HealthCheck.Test[2:]...).Wait() == 0
		})
	case service.Restart == "":
		require.Zero(c.t, process.Wait(), process.Output())
	}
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

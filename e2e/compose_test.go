package e2e

import (
	"context"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/graph"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

const composeFile = "../docker-compose.yml"

// composeFiles includes the regions' file, unless that has been removed.
func composeFiles(t *testing.T) []string {
	others, err := filepath.Glob("../deploy/*/docker-compose.yml")
	require.NoError(t, err)
	return append(others, composeFile)
}

func loadCompose(t *testing.T, file string, profiles ...string) *types.Project {
	options, err := cli.NewProjectOptions([]string{file}, cli.WithProfiles(profiles),
		cli.WithEnv([]string{"PAYONCE_RETRY_DELAYS=50ms,100ms"}))
	require.NoError(t, err)
	project, err := options.LoadProject(t.Context())
	require.NoError(t, err)
	return project
}

func TestComposeIsClosedToOtherMachinesAndStartsInOrder(t *testing.T) {
	t.Parallel()
	project := loadCompose(t, composeFile, "*")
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

func TestComposeBuildsAfterAnEditAndSendsNoTrafficAfterAReboot(t *testing.T) {
	t.Parallel()
	for _, file := range composeFiles(t) {
		generators := 0
		for name, service := range loadCompose(t, file, "*").Services {
			if service.Build == nil {
				continue
			}
			require.Equal(t, types.PullPolicyBuild, service.PullPolicy, "%s in %s", name, file)
			if service.Command[0] == "load" {
				generators++
				require.Equal(t, types.RestartPolicyNo, service.Restart, "%s in %s", name, file)
			}
		}
		require.NotZero(t, generators, file)
	}
}

func TestComposeHasPrometheusScrapeEveryService(t *testing.T) {
	t.Parallel()
	var services []string
	for name, service := range loadCompose(t, composeFile, "*").Services {
		if service.Build != nil && service.HealthCheck != nil && name != "provider" {
			services = append(services, name)
		}
	}
	scraped := findAll(t, `names: \[(.*)\]`, "../deploy/prometheus/prometheus.yml")[0]
	require.ElementsMatch(t, services, strings.Split(scraped, ", "))
}

// This is `docker compose up --scale payment=3` without an engine: our containers
// become processes with the file's own commands, variables, health checks and order.
func TestComposeServicesRunAsTheFileDescribesThem(t *testing.T) {
	t.Parallel()
	project := loadCompose(t, composeFile)
	h := newProcessHost(t, project.ServiceNames())

	var order []string
	require.NoError(t, graph.InDependencyOrder(t.Context(), project, func(_ context.Context, name string, _ types.ServiceConfig) error {
		order = append(order, name)
		return nil
	}, graph.WithMaxConcurrency(1)))
	for _, name := range order {
		if service := project.Services[name]; service.Build != nil {
			startComposeService(h, service, h.addresses[name])
		}
	}
	for range 2 {
		startComposeService(h, project.Services["payment"], reserveAddress(t))
	}

	get := func(service, path string) string {
		key := *project.Services[service].Environment["PAYONCE_ADMIN_KEY"]
		return rig.Call(t, http.MethodGet, "http://"+h.addresses[service]+path, "", "Authorization: Bearer "+key).Body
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
	require.Equal(t, http.StatusUnauthorized, rig.Call(t, http.MethodGet, "http://"+h.addresses["order"]+"/v1/orders", "").Status)
}

func startComposeService(h *processHost, service types.ServiceConfig, listen string) {
	t := h.t
	require.Equal(t, "0.0.0.0:8080", *service.Environment["PAYONCE_LISTEN"])
	var env []string
	for name, value := range service.Environment {
		env = append(env, name+"="+*value)
	}
	env = append(env, "PAYONCE_DATABASE_CONNECTIONS=2", "PAYONCE_PARTITIONS=3",
		"PAYONCE_BROKERS="+strings.Join(h.parts.Kafka.Brokers, ","), "PAYONCE_TOPIC_PREFIX="+h.parts.Kafka.Prefix,
		"PAYONCE_REGISTRY="+h.parts.Registry, "PAYONCE_DATABASE="+h.parts.Database)
	c := container{args: service.Command, env: env, listen: listen, volumes: map[string]string{}}
	for _, volume := range service.Volumes {
		c.volumes[volume.Target] = t.TempDir()
	}

	process := h.start(c)
	switch {
	case service.HealthCheck != nil:
		require.Equal(t, []string{"CMD", "/payonce"}, []string(service.HealthCheck.Test[:2]))
		process.AwaitReady()
		// Compose tries again too: a rebalance makes a service unready for a moment.
		c.args = service.HealthCheck.Test[2:]
		testenv.Eventually(t, "the health check of "+service.Name, func() bool { return h.start(c).Wait() == 0 })
	case service.Restart == "":
		require.Zero(t, process.Wait(), process.Output())
	}
}

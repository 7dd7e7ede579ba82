package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// podTemplate is as much of a pod as it takes to run it.
type podTemplate struct {
	Metadata objectMeta
	Spec     struct {
		Containers [1]struct {
			Args           []string
			Env            []struct{ Name, Value string }
			StartupProbe   probe `yaml:"startupProbe"`
			LivenessProbe  probe `yaml:"livenessProbe"`
			ReadinessProbe probe `yaml:"readinessProbe"`
			VolumeMounts   [1]struct {
				MountPath string `yaml:"mountPath"`
			} `yaml:"volumeMounts"`
		}
		Volumes [1]struct {
			Projected struct {
				Sources []struct {
					Secret struct {
						Name  string
						Items [1]struct{ Key, Path string }
					}
				}
			}
		}
	}
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

// This is `helm install`, `helm test` and one run of the CronJob without a cluster: each
// pod becomes a process with the chart's own arguments, variables, secret files and probes.
func TestChartRunsAsProcessesAndPaysAnOrder(t *testing.T) {
	t.Parallel()
	needChartTools(t, "helm")
	h := newProcessHost(t, nil)
	var notified atomic.Bool
	shop := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { notified.Store(true) }))
	t.Cleanup(shop.Close)
	r := &release{processHost: h, pods: map[string]podTemplate{}, secret: map[string]string{
		"database": h.parts.Database, "api-key": "chart-api-key", "next": "next-api-key", "admin-key": "chart-admin-key",
		"provider-key": "sk_test_chart", "webhook-secret": "whsec_" + strings.Repeat("test", 8),
	}}
	objects := renderChart(t, append(everythingOn(t, shop.URL), leastValues,
		"--set=settings.brokers={"+strings.Join(h.parts.Kafka.Brokers, ",")+"},settings.topic-prefix="+h.parts.Kafka.Prefix,
		"--set=settings.registry="+h.parts.Registry+",settings.provider-url="+h.parts.Provider.URL,
		"--set=settings.log-format=text,settings.partitions=1,settings.database-connections=2,settings.webhook-retry-delays=1s",
		"--set=secrets.second-api-key.name=payonce,secrets.second-api-key.key=next",
		// A values file gives every number as a float, as this does.
		"--set-json=settings.max-unsent-orders=1000000")...)
	r.install(objects)

	order := rig.NewOrder("pm_card_visa")
	refused, err := order.Post(r.url("order"))
	require.NoError(t, err)
	require.Equal(t, http.StatusUnauthorized, refused.Status)
	accepted, err := order.Post(r.url("order"), "Authorization: Bearer next-api-key")
	require.NoError(t, err)
	require.Equal(t, http.StatusAccepted, accepted.Status, accepted.Body)
	id := rig.Decode[struct{ ID string }](t, accepted).ID
	r.await("order", "/v1/orders/"+id, `"status":"paid"`)
	require.Len(t, h.parts.Provider.Calls(rig.Confirm), 1)

	// On loopback a service starts without its keys. In a pod it would not, so each must be seen to have them.
	for service, path := range map[string]string{
		"payment": "/v1/payments/" + id + "/next-action", "retry": "/v1/dead-letters",
		"audit": "/v1/audit", "console": "/console/api/setup", "gateway": "/topics",
	} {
		if r.has(service) {
			require.Equal(t, http.StatusUnauthorized, rig.Call(t, http.MethodGet, r.url(service)+path, "").Status, service)
		}
	}
	if r.has("audit") {
		r.await("audit", "/v1/audit/orders/"+id, `"paid"`)
	}
	if r.has("console") {
		r.await("console", "/console/api/orders/v1/orders/"+id, id)
		r.await("console", "/console/api/payment/v1/payments/"+id, id)
		r.await("console", "/console/api/retry/v1/dead-letters", `"items"`)
	}
	if r.has("notify") {
		testenv.Eventually(t, "the shop's webhook", notified.Load)
	}

	for _, o := range objects {
		if o.hook() == "test" || o.Kind == "CronJob" {
			r.finish(o)
		}
	}
	require.Subset(t, slices.Collect(maps.Keys(r.pods)), []string{"pay-setup", "pay-doctor", "pay-prune"})
	require.Subset(t, []string{"pay-payment", "pay-retry", "pay-audit", "pay-doctor"}, r.holders("provider-key"))
	require.NotContains(t, r.holders("database"), "pay-console")
	require.Subset(t, []string{"pay-notify"}, r.holders("webhook-secret"))
}

// release is the chart on a processHost.
type release struct {
	*processHost
	secret map[string]string      // the keys of the Secret that examples/values.yaml names
	pods   map[string]podTemplate // those that have been started
}

func (r *release) has(service string) bool   { return r.addresses["pay-"+service] != "" }
func (r *release) url(service string) string { return "http://" + r.addresses["pay-"+service] }

// install runs the hooks to their end, starts a pod of each Deployment, and waits until all pass their probes.
func (r *release) install(objects []object) {
	services := map[string]object{}
	for _, o := range objects {
		if o.Kind == "Service" {
			r.addresses[o.Metadata.Name] = reserveAddress(r.t)
			services[o.Metadata.Name] = o
		}
	}
	processes := map[string]*rig.Process{}
	for _, o := range objects {
		switch o.Kind {
		case "Job":
			r.finish(o)
		case "Deployment":
			processes[o.Metadata.Name] = r.startPod(o)
		}
	}
	for name, process := range processes {
		pod, service := r.pods[name], services[name].Spec
		require.Equal(r.t, pod.Metadata.Labels, decodeNode[map[string]string](r.t, &service.Selector), "the Service must lead to the pod")
		c := pod.Spec.Containers[0]
		require.NotContains(r.t, []string{c.StartupProbe.HTTPGet.Path, c.LivenessProbe.HTTPGet.Path}, "/readyz", "an outage would restart %s", name)
		require.Equal(r.t, c.ReadinessProbe.HTTPGet.Path == "/readyz", service.PublishNotReadyAddresses, "an outage would empty the Service of %s", name)
		for _, p := range []probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
			testenv.Eventually(r.t, fmt.Sprint(name, " to pass its probe of ", p.HTTPGet.Path), func() bool {
				return rig.Call(r.t, http.MethodGet, process.URL()+p.HTTPGet.Path, "").Status == http.StatusOK
			})
		}
	}
}

func (r *release) finish(o object) {
	process := r.startPod(o)
	require.Zero(r.t, process.Wait(), process.Output())
}

func (r *release) startPod(o object) *rig.Process {
	pod := decodeNode[podTemplate](r.t, o.pod())
	r.pods[o.Metadata.Name] = pod
	spec, folder := pod.Spec.Containers[0], r.t.TempDir()
	for _, source := range pod.Spec.Volumes[0].Projected.Sources {
		item := source.Secret.Items[0]
		require.Equal(r.t, "payonce", source.Secret.Name)
		require.Contains(r.t, r.secret, item.Key)
		require.NoError(r.t, os.WriteFile(filepath.Join(folder, item.Path), []byte(r.secret[item.Key]), 0o400))
	}
	c := container{args: spec.Args, listen: r.addresses[o.Metadata.Name], volumes: map[string]string{spec.VolumeMounts[0].MountPath: folder}}
	for _, variable := range spec.Env {
		c.env = append(c.env, variable.Name+"="+variable.Value)
	}
	if o.Kind == "Deployment" {
		require.Contains(r.t, c.env, "PAYONCE_LISTEN=:8080")
	}
	return r.start(c)
}

func (r *release) await(service, path, text string) {
	testenv.Eventually(r.t, fmt.Sprint(service, " to show ", text, " at ", path), func() bool {
		answer := rig.Call(r.t, http.MethodGet, r.url(service)+path, "", "Authorization: Bearer "+r.secret["admin-key"])
		return answer.Status == http.StatusOK && strings.Contains(answer.Body, text)
	})
}

// holders names the pods that have been given a key of the Secret.
func (r *release) holders(key string) (names []string) {
	for name, pod := range r.pods {
		for _, source := range pod.Spec.Volumes[0].Projected.Sources {
			if source.Secret.Items[0].Key == key {
				names = append(names, name)
			}
		}
	}
	return names
}

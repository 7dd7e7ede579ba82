package e2e

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"example.com/payonce/internal/testenv"
)

const (
	chart       = "../deploy/helm"
	leastValues = "--values=" + chart + "/examples/values.yaml"
)

// needChartTools ends a test that lacks a program. The chart's tests run only with those on real parts, to keep `go test` short.
func needChartTools(t *testing.T, programs ...string) {
	giveUp := t.Skipf
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		giveUp = t.Fatalf
	} else if !testenv.RealKafka() {
		t.Skipf("needs %s: ask for it with PAYONCE_TEST_REQUIRE_REAL=1", strings.Join(programs, ", "))
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			giveUp("%s is not on the PATH: .ci/install.sh says where to get it", program)
		}
	}
}

// helm returns the standard output, or an error with all that it printed. It is kept from the developer's clusters.
func helm(t *testing.T, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(t.Context(), "helm", append(args, "--kube-version=1.34.0", "--namespace=shop")...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
	out, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = errors.New(string(out) + string(failure.Stderr))
	}
	return out, err
}

// object is a rendered manifest.
type object struct {
	Kind     string
	Metadata objectMeta
	Spec     struct {
		Selector                 yaml.Node
		PublishNotReadyAddresses bool `yaml:"publishNotReadyAddresses"`
		Template                 yaml.Node
		JobTemplate              struct{ Spec struct{ Template yaml.Node } } `yaml:"jobTemplate"`
	}
	whole yaml.Node
}

type objectMeta struct {
	Name                string
	Labels, Annotations map[string]string
}

func (o object) hook() string { return o.Metadata.Annotations["helm.sh/hook"] }

// pod is the template of the pods that the object makes, or nil.
func (o object) pod() *yaml.Node {
	return map[string]*yaml.Node{
		"Pod": &o.whole, "Deployment": &o.Spec.Template, "Job": &o.Spec.Template, "CronJob": &o.Spec.JobTemplate.Spec.Template,
	}[o.Kind]
}

func decodeNode[T any](t *testing.T, node *yaml.Node) (value T) {
	require.NoError(t, node.Decode(&value))
	return value
}

// renderChart returns the objects of a release named pay, in the order of `helm install` and then `helm test`.
func renderChart(t *testing.T, args ...string) (objects []object) {
	out, err := helm(t, append([]string{"template", "pay", chart}, args...)...)
	require.NoError(t, err)
	for documents := yaml.NewDecoder(bytes.NewReader(out)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else {
			require.NoError(t, err)
		}
		o := decodeNode[object](t, &document)
		o.whole = document
		objects = append(objects, o)
	}
	rank := func(o object) int {
		weight, _ := strconv.Atoi(o.Metadata.Annotations["helm.sh/hook-weight"]) // Helm takes 0 for a missing one too
		return 1000*map[string]int{"pre-install,pre-upgrade": -1, "test": 1}[o.hook()] + weight
	}
	slices.SortStableFunc(objects, func(a, b object) int { return rank(a) - rank(b) })
	return objects
}

// everythingOn is the arguments that enable the prune job, and each service that this clone still has.
func everythingOn(t *testing.T, webhookURL string) []string {
	var values struct{ Services map[string]any }
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, chart+"/values.yaml")), &values))
	args := []string{"--set=jobs.prune.enabled=true,jobs.prune.olderThan=90d"}
	for name := range values.Services {
		args = append(args, "--set=services."+name+".enabled=true")
	}
	if values.Services["notify"] != nil {
		args = append(args, "--set=secrets.webhook-secret.name=payonce,services.notify.settings.webhook-url="+webhookURL)
	}
	return args
}

func exampleValues(t *testing.T) (args []string) {
	files, err := filepath.Glob(chart + "/examples/*.yaml")
	require.NoError(t, err)
	require.Greater(t, len(files), 1)
	for _, file := range files {
		if arg := "--values=" + file; arg != leastValues {
			args = append(args, arg)
		}
	}
	return args
}

func TestChartPassesLintWithEachExample(t *testing.T) {
	t.Parallel()
	needChartTools(t, "helm")
	for _, example := range append(exampleValues(t), leastValues) {
		_, err := helm(t, "lint", "--strict", chart, leastValues, example)
		require.NoError(t, err, example)
	}
}

func TestChartNamesEachMissingOrMisplacedValue(t *testing.T) {
	t.Parallel()
	needChartTools(t, "helm")
	for _, c := range []struct{ args, errors []string }{
		{nil, []string{
			"set image", "set settings.brokers", "set settings.registry", "set settings.provider-url",
			"set secrets.database.name", "set secrets.api-key.name", "set secrets.admin-key.name", "set secrets.provider-key.name",
		}},
		{[]string{
			leastValues, "--set=image=localhost:5000/untagged,jobs.prune.enabled=true,secrets.kafak-ca.name=a,secrets.kafka-ca-file.name=a",
			"--set=settings.kafka-password=hunter2,settings.TOPIC_PREFIX=a,services.order.settings.listen=a",
			"--set=defaults.env.PAYONCE_API_KEY=hunter2,services.order.secrets.provider-key.name=a",
		}, []string{
			"set image, with its tag", "set jobs.prune.olderThan", "no pod mounts secrets.kafak-ca", "secrets.kafka-ca-file without -file",
			"settings.kafka-password is a secret", "settings.TOPIC_PREFIX is not a flag's name", "remove services.order.settings.listen",
			"move PAYONCE_API_KEY", "services.order.secrets.provider-key is not in services.order.mounts",
		}},
		{
			[]string{leastValues, "--set=settings.provider-url=null,services.order.replicaCount=3,services.paymnet.replicas=3"},
			[]string{"provider-url", "replicaCount", "paymnet"},
		},
	} {
		_, err := helm(t, append([]string{"template", "pay", chart}, c.args...)...)
		for _, want := range c.errors {
			require.ErrorContains(t, err, want)
		}
		require.NotContains(t, err.Error(), "hunter2")
	}
}

// Helm merges maps and replaces lists. Each of these values needs the opposite.
func TestChartTakesAnOwnSecretWholeAndAddsToThePodsLists(t *testing.T) {
	t.Parallel()
	needChartTools(t, "helm")
	objects := renderChart(t, leastValues, "--set=secrets.provider-key.key=shared,services.retry.secrets.provider-key.name=own",
		"--set=services.retry.pod.containers[0].name=proxy,services.retry.pod.volumes[0].name=socket")
	i := slices.IndexFunc(objects, func(o object) bool { return o.Kind == "Deployment" && o.Metadata.Name == "pay-retry" })
	require.NotEqual(t, -1, i)
	spec := decodeNode[struct {
		Spec struct{ Containers, Volumes []map[string]any }
	}](t, objects[i].pod()).Spec

	var names []any
	for _, entry := range slices.Concat(spec.Containers, spec.Volumes) {
		names = append(names, entry["name"])
	}
	require.Equal(t, []any{"retry", "proxy", "secrets", "socket"}, names)
	secrets, err := yaml.Marshal(spec.Volumes[0])
	require.NoError(t, err)
	require.Regexp(t, `key: provider-key\s+path: provider-key\s+name: own`, string(secrets))
}

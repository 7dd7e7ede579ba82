package regions

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

const (
	shippedConfig = "../../deploy/regions/mm2.properties"

	portsPerCluster = 9
)

// requireRealParts returns MirrorMaker's class path, or ends the test.
func requireRealParts(t *testing.T) string {
	giveUp := t.Skipf
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		giveUp = t.Fatalf
	} else if !testenv.RealKafka() {
		t.Skip("starts three real brokers and MirrorMaker: ask for it with PAYONCE_TEST_REQUIRE_REAL=1")
	}
	for _, program := range []string{"bash", java(), "mvn"} {
		if _, err := exec.LookPath(program); err != nil {
			giveUp("needs bash, Java and Maven: %v", err)
		}
	}
	file := filepath.Join(t.TempDir(), "classpath")
	if out, err := exec.Command("mvn", "-B", "-q", "dependency:build-classpath", "-Dmdep.outputFile="+file).CombinedOutput(); err != nil {
		giveUp("Maven could not download MirrorMaker: %v\n%s", err, out)
	}
	classpath, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(classpath)
}

func java() string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return filepath.Join(home, "bin", "java")
	}
	return "java"
}

// freePorts returns the first of n ports in a row, below those that the system hands out.
func freePorts(t *testing.T, n int) (first int) {
	testenv.Eventually(t, "free ports", func() bool {
		first = 10_000 + rand.IntN(5_000)
		for port := first; port < first+n; port++ {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return false
			}
			listener.Close()
		}
		return true
	})
	return first
}

// cluster is one real broker.
type cluster struct {
	name, address string
	env           []string
}

func startClusters(t *testing.T, firstPort int, names ...string) (clusters []cluster) {
	var starting errgroup.Group
	for i, name := range names {
		port := firstPort + i*portsPerCluster
		c := cluster{name, fmt.Sprint("127.0.0.1:", port), append(os.Environ(),
			"PARTS_DIR="+t.TempDir(), "PARTS_BROKERS=1", fmt.Sprint("PARTS_KAFKA_PORT=", port), "PARTS_ADVERTISED_PORT=")}
		testenv.CleanPartsAtEnd(t, c.env)
		starting.Go(func() error { return c.parts("start", "kafka") })
		clusters = append(clusters, c)
	}
	require.NoError(t, starting.Wait())
	return clusters
}

func (c cluster) parts(args ...string) error {
	if err := testenv.RunParts(c.env, args...); err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	return nil
}

func (c cluster) kafka() kafka.Config { return kafka.Config{Brokers: []string{c.address}} }

// mirrorMaker runs the shipped configuration, with only its addresses replaced.
type mirrorMaker struct {
	t                 *testing.T
	classpath, config string
	log               string
	running           *child.Process
}

func newMirrorMaker(t *testing.T, classpath string, port int, clusters []cluster) *mirrorMaker {
	dir := t.TempDir()
	m := &mirrorMaker{t: t, classpath: classpath, config: filepath.Join(dir, "mm2.properties"), log: filepath.Join(dir, "log")}
	settings, err := os.ReadFile(shippedConfig)
	require.NoError(t, err)
	settings = fmt.Appendf(settings, "\nlisteners = http://127.0.0.1:%d\n", port) // the last value of a key wins
	for _, c := range clusters {
		settings = fmt.Appendf(settings, "%s.bootstrap.servers = %s\n", c.name, c.address)
	}
	require.NoError(t, os.WriteFile(m.config, settings, 0o600))

	t.Cleanup(func() {
		m.kill()
		if out, _ := os.ReadFile(m.log); t.Failed() {
			t.Logf("output of MirrorMaker:\n%s", out[max(0, len(out)-6000):])
		}
	})
	return m
}

func (m *mirrorMaker) start() {
	var err error
	m.running, err = child.Start(child.Command{Program: java(), LogFile: m.log, Args: []string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.distributed.DistributedHerder=info",
		"-cp", m.classpath, "org.apache.kafka.connect.mirror.MirrorMaker", m.config,
	}})
	require.NoError(m.t, err)
}

// kill is kill -9.
func (m *mirrorMaker) kill() {
	if m.running != nil {
		m.running.Kill()
		m.running = nil
	}
}

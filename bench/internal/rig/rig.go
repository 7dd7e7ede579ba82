// Package rig runs what the benchmark measures: real Kafka and PostgreSQL, the
// contenders' processes, an open-loop load, and the check against the provider.
//
// Every trial has its own database, topics, registry and provider, so that none inherits
// another's data. Closing the rig ends every process that it started.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/payonce/internal/child"
)

// javaOptions are those of Kafka's own start script. The last keeps compiler
// threads from ending, so that their time can be read.
const javaOptions = "-Xms1g -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 " +
	"-XX:MaxInlineLevel=15 -XX:-UseDynamicNumberOfCompilerThreads"

// Config says where the rig lives.
type Config struct {
	KeepParts    string   `placeholder:"DIR" help:"Keep Kafka and PostgreSQL running in this folder, warm for the next invocation. End them with: PARTS_DIR=DIR scripts/parts.sh clean"`
	KafkaPort    int      `default:"21092" help:"First of Kafka's nine ports."`
	PostgresPort int      `default:"21432" help:"PostgreSQL's port."`
	Payonce      string   `placeholder:"FILE" type:"existingfile" help:"A payonce binary to measure. Default: build this checkout."`
	Env          []string `placeholder:"NAME=VALUE" sep:"none" help:"A variable for the order, payment and retry processes, to try a setting. It is recorded with the results."`
}

// Rig is one broker and one database server.
type Rig struct {
	cfg        Config
	root, logs string
	partsDir   string
	pids       map[string]int // by part
	built      map[string]string
	prefilled  bool
	prefillErr error
}

// Start brings the parts up. root is the repository, and logs a folder for the processes' output.
func Start(ctx context.Context, cfg Config, root, logs string) (_ *Rig, err error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("the benchmark reads CPU time and memory from /proc: run it on Linux")
	}
	r := &Rig{cfg: cfg, root: root, logs: logs, partsDir: cfg.KeepParts, pids: map[string]int{}, built: map[string]string{}}
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return nil, err
	}
	if r.cfg.Payonce == "" {
		if r.cfg.Payonce, err = r.BuildGo(ctx, "cmd/payonce"); err != nil {
			return nil, err
		}
	}
	if r.partsDir == "" {
		if r.partsDir, err = os.MkdirTemp("", "payonce-bench-"); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()

	status, err := r.parts(ctx, "start")
	if err != nil {
		return nil, err
	}
	for _, found := range regexp.MustCompile(`(kafka|postgres)\S* is running \(pid (\d+)`).FindAllStringSubmatch(status, -1) {
		r.pids[found[1]], _ = strconv.Atoi(found[2])
	}
	return r, nil
}

// Payonce is the path of the binary under test.
func (r *Rig) Payonce() string { return r.cfg.Payonce }

// Close ends the parts, unless they are to be kept.
func (r *Rig) Close() error {
	if r.cfg.KeepParts != "" {
		if r.prefilled {
			return r.dropTemplate(context.Background())
		}
		return nil
	}
	_, err := r.parts(context.Background(), "clean")
	return err
}

func (r *Rig) parts(ctx context.Context, command string) (string, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(r.root, "scripts", "parts.sh"), command)
	cmd.Env = append(os.Environ(),
		"PARTS_DIR="+r.partsDir, "PARTS_BROKERS=1", "PARTS_JAVA_OPTS="+javaOptions,
		"PARTS_KAFKA_PORT="+strconv.Itoa(r.cfg.KafkaPort), "PARTS_ADVERTISED_PORT="+strconv.Itoa(r.cfg.KafkaPort),
		"PARTS_POSTGRES_PORT="+strconv.Itoa(r.cfg.PostgresPort))
	return output(cmd)
}

func (r *Rig) broker() string { return "127.0.0.1:" + strconv.Itoa(r.cfg.KafkaPort) }

func (r *Rig) databaseURL(name string) string {
	return fmt.Sprintf("postgres://payonce@127.0.0.1:%d/%s?sslmode=disable", r.cfg.PostgresPort, name)
}

// connect reaches the server's own database, from which the others are made and dropped.
func (r *Rig) connect(ctx context.Context) (*pgx.Conn, error) {
	return pgx.Connect(ctx, r.databaseURL("payonce"))
}

func (r *Rig) administer(ctx context.Context, statement string) error {
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

// BuildGo builds the program in a folder of the repository, and returns its path.
func (r *Rig) BuildGo(ctx context.Context, folder string) (string, error) {
	return r.buildOnce(folder, func(dir, target string) error {
		build := child.Build{Package: ".", Dir: dir, Output: target}
		if own := filepath.Join(dir, "go.work"); exists(own) {
			build.Env = append(os.Environ(), "GOWORK="+own)
		}
		return build.Run(ctx)
	})
}

// firstRelease builds that release once, and returns its path.
func (r *Rig) firstRelease(ctx context.Context) (path string, err error) {
	if r.built[child.FirstRelease] == "" {
		if path, err = child.BuildFirstRelease(ctx, r.root); err != nil {
			return "", err
		}
		r.built[child.FirstRelease] = path
	}
	return r.built[child.FirstRelease], nil
}

// BuildJar builds the Maven project in a folder of the repository, and returns its jar.
func (r *Rig) BuildJar(ctx context.Context, folder string) (string, error) {
	target, err := r.buildOnce(folder, func(dir, target string) error {
		cmd := exec.CommandContext(ctx, "mvn", "-B", "-q", "-Dmaven.test.skip", "-Dbuild.folder="+target, "package")
		cmd.Dir = dir
		_, err := output(cmd)
		return err
	})
	return filepath.Join(target, filepath.Base(folder)+"-peer.jar"), err
}

// buildOnce returns the target. It lies in the user's cache folder, where an unchanged program is not linked again.
func (r *Rig) buildOnce(folder string, build func(dir, target string) error) (string, error) {
	if r.built[folder] == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		target := filepath.Join(cache, "payonce", "bench", filepath.Base(folder))
		if err := build(filepath.Join(r.root, folder), target); err != nil {
			return "", fmt.Errorf("build %s: %w", folder, err)
		}
		r.built[folder] = target
	}
	return r.built[folder], nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, tail(out))
	}
	return string(out), nil
}

func tail(out []byte) string { return strings.TrimSpace(string(out[max(0, len(out)-1000):])) }

// cleanEnv keeps the user's own settings from changing what is measured.
func cleanEnv() []string { return child.EnvironWithout("PAYONCE_") }

// Await asks until done says yes or fails, or patience runs out.
func Await(ctx context.Context, what string, patience time.Duration, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s in vain for %s", patience, what)
		}
		if err := Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// Sleep waits, unless the context ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

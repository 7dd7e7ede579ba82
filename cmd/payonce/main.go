// Command payonce runs the payment pipeline: each service alone, or all of
// them as a demo. This package holds flags and wiring only.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/text"
)

// name is what the program calls itself.
const name = "payonce"

// version is set at link time in a release.
var version string

type cli struct {
	Demo   demoCommand   `cmd:"" help:"Run everything in one process, on an embedded broker, registry and SQLite unless told otherwise."`
	Setup  setupCommand  `cmd:"" help:"Create the topics, schemas and tables. Safe to run again."`
	Doctor doctorCommand `cmd:"" help:"Check Kafka, the registry, the database, the clocks and the provider, and say what to change. It changes nothing."`

	Order   orderCommand   `cmd:"" group:"Services" help:"Take orders over HTTP and publish them."`
	Payment paymentCommand `cmd:"" group:"Services" help:"Charge new orders."`
	Retry   retryCommand   `cmd:"" group:"Services" help:"Consume the retry topics and keep the dead letters."`

	Optional kong.Plugins `embed:""` // the commands of optionalParts

	Provider providerCommand `cmd:"" group:"Stand-ins" help:"Run the mock payment provider."`
	Registry registryCommand `cmd:"" group:"Stand-ins" help:"Run the embedded schema registry."`

	Load    loadCommand    `cmd:"" group:"Tools" help:"Send sample orders, report throughput and latency and check every charge. With --file, bill a file of invoices instead."`
	DLQ     dlqCommand     `cmd:"" name:"dlq" group:"Tools" help:"List, show, replay and discard dead letters."`
	Recover recoverCommand `cmd:"" group:"Tools" help:"Mend the pipeline after a restored database or a lost Kafka. Safe to run again."`
	Prune   pruneCommand   `cmd:"" group:"Tools" help:"Delete the rows of orders that finished long ago. Safe to run beside the services."`
	Export  exportCommand  `cmd:"" group:"Tools" help:"Write a period's charges and refunds as CSV."`
	Bind    bindCommand    `cmd:"" group:"Tools" help:"Give the ledger to another provider, account or deployment name."`
	Health  healthCommand  `cmd:"" group:"Tools" help:"Exit with 0 if a service is ready."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	paceGC()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	if err := run(ctx, os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, text.Clean(strings.ReplaceAll(err.Error(), "\n", "; "), 2000))
		if coded, ok := errors.AsType[exitCoder](err); ok {
			os.Exit(coded.ExitCode())
		}
		os.Exit(1)
	}
}

type exitCoder interface {
	error
	ExitCode() int
}

// usageError has the usual exit status for a wrong command line.
type usageError struct{ error }

func (usageError) ExitCode() int { return 2 }

func run(ctx context.Context, args []string) error {
	parser, err := newParser(ctx, &cli{})
	if err != nil {
		return err
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		return usageError{err}
	}
	return command.Run()
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

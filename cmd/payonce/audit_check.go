package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/services/audit"
)

// findingFlags choose, export or resolve findings. None comes from the environment, where a stray variable could hide some.
type findingFlags struct {
	Kind  string `env:"-" help:"List only findings of this kind, or unjudged."`
	Order string `env:"-" placeholder:"ID" help:"List only this order's findings."`
	State string `env:"-" help:"List the findings that are open (the default), resolved, or all."`
	Limit int    `env:"-" placeholder:"N" help:"Instead of the report, list a page of so many findings, worst first: up to 1000."`
	After string `env:"-" placeholder:"NEXT" help:"List the page that follows, as the last one said."`
	CSV   bool   `env:"-" name:"csv" help:"Instead of the report, print every finding and unjudged order as CSV, worst first."`

	Resolve string `env:"-" placeholder:"ID" help:"Resolve this finding at --url: it leaves the lists and totals, and stays on record. Exits with 3 if somebody has already."`
	By      string `env:"-" placeholder:"NAME" help:"Who resolves it."`
	Reason  string `env:"-" help:"Why it needs no more work."`
}

func (f findingFlags) filter() audit.Filter {
	return audit.Filter{Kind: f.Kind, OrderID: f.Order, State: f.State}
}

// Exit statuses besides 0, and 1 for findings.
const (
	auditUnread   = 2 // the check or the resolution could not be made
	auditConflict = 3
)

type auditError struct {
	error
	status int
}

func (e auditError) ExitCode() int { return e.status }

// lists reports whether findings are wanted instead of the report.
func (c *auditCommand) lists() bool {
	return c.paging || c.Findings.After != "" || c.Findings.filter() != audit.Filter{}
}

func (c *auditCommand) checkFlags() error {
	f := c.Findings
	switch {
	case c.Serve && (c.resolving || c.lists() || f.CSV):
		return errors.New("--serve only runs the audit: list or resolve findings with another `payonce audit --url`")
	case c.resolving && (strings.TrimSpace(f.Resolve) == "" || strings.TrimSpace(f.By) == "" || strings.TrimSpace(f.Reason) == ""):
		return errors.New("--resolve needs a finding's id, --by and --reason")
	case c.resolving && (c.lists() || f.CSV):
		return errors.New("--resolve takes one finding by its id, and no filter or list")
	case !c.resolving && f.By+f.Reason != "":
		return errors.New("--by and --reason go with --resolve")
	case c.paging && (f.Limit < 1 || f.Limit > 1000):
		return fmt.Errorf("--limit is %d: use 1 to 1000, or --all", f.Limit)
	case (c.All || f.CSV) && (c.paging || f.After != ""):
		return errors.New("--all and --csv print every finding: leave out --limit and --after")
	}
	_, err := f.filter().Clean()
	return err
}

func (c *auditCommand) check(ctx context.Context) error {
	read := c.checkOnce
	if len(c.Parts.Kafka.Brokers) == 0 || c.ask {
		read = c.askRunning
	}
	report, err := read(ctx)
	if err != nil {
		return auditError{err, auditUnread}
	}
	switch unread := report.Unread(); {
	case len(unread) > 0:
		return auditError{fmt.Errorf("the audit could not read %s: the report says why", strings.Join(unread, ", ")), auditUnread}
	case len(report.Findings()) > 0:
		return errors.New("the audit has findings")
	case report.Unjudged > 0:
		return errors.New("the audit could not judge every order")
	}
	return nil
}

func (c *auditCommand) askRunning(ctx context.Context) (report *audit.Report, err error) {
	client, err := audit.NewClient(c.URL, c.Process.HTTP.AdminKey)
	if err == nil {
		defer client.Close()
		report, err = client.Report(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("ask a running audit, or give --brokers to read the pipeline itself: %w", err)
	}
	return report, c.print(ctx, report, client.Findings)
}

func (c *auditCommand) checkOnce(ctx context.Context) (*audit.Report, error) {
	if c.Parts.Database.URL == "" {
		dir, err := os.MkdirTemp("", name+"-audit-")
		if err != nil {
			return nil, fmt.Errorf("make a temporary folder, or give --database: %w", err)
		}
		defer os.RemoveAll(dir)
		c.Parts.Database.URL = filepath.Join(dir, "audit.db")
	}
	parts, err := c.Parts.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer parts.db.Close()
	if err := audit.Migrate(ctx, parts.db); err != nil {
		return nil, err
	}
	deps, err := c.deps(pipeline{process: &process{log: slog.Default()}, parts: parts})
	if err != nil {
		return nil, err
	}
	report, err := audit.Check(ctx, c.Audit, deps)
	if err != nil {
		return nil, err
	}
	return report, c.print(ctx, report, audit.StoredFindings(parts.db))
}

func (c *auditCommand) print(ctx context.Context, report *audit.Report, findings audit.Pager) error {
	f := c.Findings
	switch {
	case f.CSV:
		return findings.WriteCSV(ctx, f.filter(), os.Stdout)
	case c.All:
		return findings.Each(ctx, f.filter(), printJSONLine)
	case !c.lists() && c.JSON:
		return printJSONLine(report)
	case !c.lists():
		return report.WriteTable(os.Stdout)
	}
	page, err := findings(ctx, f.filter(), f.After, cmp.Or(f.Limit, 100))
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSONLine(page)
	}
	return page.WriteTable(os.Stdout, report)
}

func (c *auditCommand) resolve(ctx context.Context) error {
	client, err := audit.NewClient(c.URL, c.Process.HTTP.AdminKey)
	if err != nil {
		return auditError{err, auditUnread}
	}
	defer client.Close()
	f, err := client.Resolve(ctx, c.Findings.Resolve, audit.ResolveRequest{By: c.Findings.By, Reason: c.Findings.Reason})
	if err != nil {
		failure := auditError{fmt.Errorf("resolve the finding at the running audit (--url, --admin-key): %w", err), auditUnread}
		if refusal, ok := errors.AsType[*apiclient.StatusError](err); ok && refusal.Status == http.StatusConflict {
			failure = auditError{err, auditConflict}
		}
		return failure
	}
	if c.JSON {
		return printJSONLine(f)
	}
	_, err = fmt.Println(text.Clean(fmt.Sprintf("Resolved %s, with %s at risk.", f.ID, money.Format(f.Amount, f.Currency)), 1000))
	return err
}

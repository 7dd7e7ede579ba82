package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/database"
)

const (
	oldestPostgres = 14 // the first with idle_session_timeout, which frees a paused holder's lock

	// A service needs a connection for queries, one for grouped writes, and two for its outbox relay.
	fewestConnections = 4
)

// Database checks the server and the way to it.
func Database(db *database.DB) []Check {
	return []Check{
		{Name: "database", Run: func(context.Context) (string, error) { return db.Server().Where + " is open", nil }},
		onServer(db, "postgres-version", checkVersion),
		onServer(db, "encoding", checkEncoding),
		onServer(db, "connections", checkConnections),
		onServer(db, "synchronous-commit", checkSynchronousCommit),
		// Every check that uses the pool needs this one. The pool makes our settings on its connections, which must not be shared ones.
		{Name: "pooling", Needs: []string{"database"}, Run: func(ctx context.Context) (string, error) {
			if err := db.CheckSessions(ctx); err != nil {
				return "", err
			}
			return "each connection has a session of its own", db.Ping(ctx)
		}},
	}
}

// Durability checks what a power cut or the loss of the server would leave.
func Durability(db *database.DB) []Check {
	return []Check{
		onServer(db, "fsync", checkFsync),
		onServer(db, "full-page-writes", checkFullPageWrites),
		onPostgres(db, "standbys", func(ctx context.Context) (string, error) {
			standbys, err := db.Standbys(ctx)
			if err != nil {
				return "", unknown("%w", err)
			}
			return checkStandbys(db.Server(), standbys)
		}),
	}
}

// Tables checks that setup has made the tables, and that they can be used. A service does that itself as it starts.
// db must come from database.OpenToInspect.
func Tables(db *database.DB, sets ...database.Tables) Check {
	return Check{Name: "tables", Needs: []string{"pooling"}, Run: func(ctx context.Context) (string, error) {
		var notSetUp error
		for _, set := range sets {
			switch err := db.CheckMigrated(ctx, set.Service, set.Migrations); {
			case errors.Is(err, database.ErrNotSetUp):
				notSetUp = cmp.Or(notSetUp, err) // a later set may have a fault that setup does not cure
			case err != nil:
				return "", err
			}
		}
		if notSetUp != nil && db.Postgres() && !db.Server().MayCreateTables {
			return "", fmt.Errorf("%w as another user, or grant this one CREATE on the schema", notSetUp)
		}
		return "the tables are up to date, and logged", notSetUp
	}}
}

// TableRights checks the four rights that the services are documented to need. Not every table takes them all,
// so a narrower grant is only a warning.
func TableRights(db *database.DB, sets ...database.Tables) Check {
	check := onPostgres(db, "table-rights", func(ctx context.Context) (string, error) {
		var missing []string
		for _, set := range sets {
			rights, err := db.MissingRights(ctx, set)
			if err != nil {
				return "", unknown("%w", err)
			}
			missing = append(missing, rights...)
		}
		if len(missing) > 0 {
			return "", warning("a service fails when it first needs a right that this user lacks: grant %s", strings.Join(missing, "; "))
		}
		return "this user may read and write the tables", nil
	})
	check.Needs = append(check.Needs, "tables")
	return check
}

// onPostgres makes a check that queries PostgreSQL.
func onPostgres(db *database.DB, name string, run func(context.Context) (string, error)) Check {
	return Check{Name: name, Needs: []string{"pooling"}, Run: func(ctx context.Context) (string, error) {
		if !db.Postgres() {
			return "", skip("not for SQLite")
		}
		return run(ctx)
	}}
}

// onServer makes a check of what was learned on connecting.
func onServer(db *database.DB, name string, run func(database.Server) (string, error)) Check {
	check := onPostgres(db, name, func(context.Context) (string, error) { return run(db.Server()) })
	check.Needs = []string{"database"}
	return check
}

func checkVersion(s database.Server) (string, error) {
	if s.Version < oldestPostgres {
		return "", fmt.Errorf("%s is version %d: upgrade it to %d or later", s.Where, s.Version, oldestPostgres)
	}
	return fmt.Sprint("PostgreSQL ", s.Version), nil
}

func checkEncoding(s database.Server) (string, error) {
	if s.Encoding != "UTF8" {
		return "", fmt.Errorf("the database in %s has the encoding %s, but orders are UTF-8 text: "+
			"use one made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0, and move any data with pg_dump", s.Where, s.Encoding)
	}
	return "UTF-8", nil
}

func checkConnections(s database.Server) (string, error) {
	err := fmt.Errorf("%s allows this user %d connections, but one process takes up to %d for queries and more for its writes and relays: "+
		"raise max_connections, or the CONNECTION LIMIT of the user or the database", s.Where, s.ConnectionLimit, s.PoolSize)
	switch {
	case s.ConnectionLimit < fewestConnections:
		return "", err
	case s.ConnectionLimit < s.PoolSize+fewestConnections-1:
		return "", warning("%w", err) // a quiet service never fills its pool
	}
	return fmt.Sprintf("this user may have %d, which all its processes share", s.ConnectionLimit), nil
}

// Our connections turn synchronous_commit on, so only the URL can have turned it off.
func checkSynchronousCommit(s database.Server) (string, error) {
	if s.SynchronousCommit == "off" {
		return "", fmt.Errorf("a crash of %s would lose accepted orders and the record of charges: take synchronous_commit=off out of --database", s.Where)
	}
	return "synchronous_commit is " + s.SynchronousCommit + " for our connections", nil
}

// This is no refusal, since some hosted servers turn fsync off and keep their log safe elsewhere.
func checkFsync(s database.Server) (string, error) {
	if !s.Fsync {
		return "", fault("%s has fsync off, so a power cut can lose accepted orders and corrupt the ledger: set fsync = on", s.Where)
	}
	return "on", nil
}

func checkFullPageWrites(s database.Server) (string, error) {
	if !s.FullPageWrites {
		return "", warning("%s has full_page_writes off, so a power cut can corrupt the tables: turn it on, unless the storage never writes half a page, as with ZFS", s.Where)
	}
	return "on", nil
}

func checkStandbys(s database.Server, standbys []string) (string, error) {
	wanted, serving := synchronousStandbys(s.SynchronousStandbyNames, standbys)
	const loss = "so a failover can lose the last orders, and `payonce recover` must follow it"
	switch waits := s.SynchronousStandbyNames != "" && s.SynchronousCommit != "local" && s.SynchronousCommit != "off"; {
	case waits && serving < wanted:
		return "", fault("the synchronous_standby_names of %s asks for %d, and %d of those that it names are connected, so commits wait: start a standby, or change that setting",
			s.Where, wanted, serving)
	case waits:
		return fmt.Sprintf("commits wait for a standby, of %d that are connected", serving), nil
	case s.SynchronousStandbyNames != "":
		return "", warning("our commits do not wait for the standby, %s: take synchronous_commit=%s out of --database", loss, s.SynchronousCommit)
	case len(standbys) > 0:
		return "", warning("the standbys of %s are asynchronous, %s: set synchronous_standby_names", s.Where, loss)
	}
	return "", advice("%s has no standby, so the loss of its disk means a restore and `payonce recover`: add a synchronous one, unless its storage is replicated", s.Where)
}

// standbyList reads synchronous_standby_names: a list of names, or a number and such a list, as in ANY 2 (a, b, c).
var standbyList = regexp.MustCompile(`(?is)^\s*(?:(?:any|first)?\s*(\d+)\s*\()?(.*?)\)?\s*$`)

// synchronousStandbys says how many standbys a commit waits for, and how many of the connected ones can answer it.
func synchronousStandbys(setting string, connected []string) (wanted, serving int) {
	parts := standbyList.FindStringSubmatch(setting)
	wanted, _ = strconv.Atoi(cmp.Or(parts[1], "1"))
	for _, standby := range connected {
		if slices.ContainsFunc(strings.Split(parts[2], ","), func(name string) bool {
			name = strings.Trim(strings.TrimSpace(name), `"`)
			return name == "*" || strings.EqualFold(name, standby)
		}) {
			serving++
		}
	}
	return wanted, serving
}

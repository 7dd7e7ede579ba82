package preflight

import (
	"context"
	"fmt"

	"example.com/payonce/internal/database"
)

const (
	oldestPostgres = 14 // the first with idle_session_timeout, which frees a paused holder's lock

	// A service needs a connection for queries, one for grouped writes, and two for its outbox relay.
	fewestConnections = 4
)

// Database checks the server and the way to it.
func Database(db *database.DB) []Check {
	answers := Check{"the database answers", db.Ping}
	if !db.Postgres() {
		return []Check{answers}
	}
	// Ping is last, since it makes our settings on its connection, which must not be a shared one.
	return append(postgresServer(db.Server()), Check{"each connection has a session of its own", db.CheckSessions}, answers)
}

func postgresServer(s database.Server) []Check {
	return []Check{
		{"PostgreSQL is recent enough", func(context.Context) error {
			if s.Version < oldestPostgres {
				return fmt.Errorf("%s is version %d: upgrade it to %d or later", s.Where, s.Version, oldestPostgres)
			}
			return nil
		}},
		{"the database's encoding is UTF-8", func(context.Context) error {
			if s.Encoding != "UTF8" {
				return fmt.Errorf("the database in %s has the encoding %s, but orders are UTF-8 text: "+
					"use one made with CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0, and move any data with pg_dump", s.Where, s.Encoding)
			}
			return nil
		}},
		{"PostgreSQL allows enough connections", func(context.Context) error {
			err := fmt.Errorf("%s allows this user %d connections, but one process takes up to %d for queries and more for its writes and relays: "+
				"raise max_connections, or the CONNECTION LIMIT of the user or the database", s.Where, s.ConnectionLimit, s.PoolSize)
			switch {
			case s.ConnectionLimit < fewestConnections:
				return err
			case s.ConnectionLimit < s.PoolSize+fewestConnections-1:
				return Warning{err} // a quiet service never fills its pool
			}
			return nil
		}},
	}
}

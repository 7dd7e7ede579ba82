package database

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
)

// checkSchema refuses to work on new or empty tables while the real ones are in
// another schema. Without its ledger, the pipeline would not know what it has charged.
//
// PostgreSQL's default search path is the user's own schema, if there is one, and
// then public. So a schema made later hides the tables that are further down the
// path, and a change of user leaves behind those in the former user's schema.
// Tables that this user cannot read belong to somebody else.
func (db *DB) checkSchema(ctx context.Context, service string) error {
	if !db.Postgres() {
		return nil
	}
	var others []string
	err := db.WithContext(ctx).Raw(`
		SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
		WHERE relname = @table AND nspname <> current_schema() AND has_table_privilege(pg_class.oid, 'SELECT')
			AND (nspname = ANY (current_schemas(false))
				OR @followsUser AND to_regclass(@name) IS NULL AND nspname IN (SELECT rolname FROM pg_roles))
		ORDER BY nspname`,
		map[string]any{"table": versionTable(service), "name": versionTable(service), "followsUser": db.pathFollowsUser},
	).Scan(&others).Error
	switch {
	case err != nil:
		return fmt.Errorf("look for the %s tables in %s: %w", service, db.where, oneLine{err})
	case len(others) == 0:
		return nil
	}
	return fmt.Errorf("%s has %s tables in schema %q, but this connection would use schema %q: "+
		"name the one that holds your data by adding an option such as search_path=%s to --database",
		db.where, service, strings.Join(others, ", "), db.schema, others[0])
}

// checkRights refuses a user who cannot read a table or cannot write to it at all, as after a
// migration that added one. Only an outbox needs all four rights, so narrower grants pass.
func (db *DB) checkRights(ctx context.Context, service string, migrations fs.FS) error {
	if !db.Postgres() {
		return nil
	}
	var closed []string
	tables, err := tableNames(migrations)
	if err == nil {
		err = db.WithContext(ctx).Raw(`
			SELECT name FROM unnest(string_to_array(?, ',')) AS name, to_regclass(name) AS t,
				has_any_column_privilege(t, 'SELECT') AS reads, has_any_column_privilege(t, 'INSERT') AS inserts,
				has_any_column_privilege(t, 'UPDATE') AS updates, has_table_privilege(t, 'DELETE') AS deletes
			WHERE NOT reads OR name <> ? AND NOT (inserts OR updates OR deletes)
				OR right(name, 7) = '_outbox' AND NOT (inserts AND updates AND deletes)`,
			tables+","+versionTable(service), versionTable(service)).Scan(&closed).Error
	}
	switch {
	case err != nil:
		return fmt.Errorf("read the rights to the %s tables in %s: %w", service, db.where, oneLine{err})
	case len(closed) > 0:
		return fmt.Errorf("this user lacks rights to %s in %s: grant it SELECT, INSERT, UPDATE and DELETE on the tables of schema %q",
			strings.Join(closed, ", "), db.where, db.schema)
	}
	return nil
}

// Tables are those that one set of migrations makes.
type Tables struct {
	Service    string // as given to [DB.Migrate]
	Migrations fs.FS
}

// MissingRights is stricter than [DB.CheckMigrated]: it lists each of the four rights that this user lacks
// on a table that exists, as in "UPDATE on orders".
func (db *DB) MissingRights(ctx context.Context, t Tables) (missing []string, err error) {
	tables, err := tableNames(t.Migrations)
	if err == nil {
		err = db.WithContext(ctx).Raw(`
			SELECT string_agg(privilege, ', ') || ' on ' || name
			FROM unnest(string_to_array(?, ',')) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
			WHERE NOT has_table_privilege(to_regclass(name), privilege) GROUP BY name ORDER BY name`, tables).Scan(&missing).Error
	}
	if err != nil {
		return nil, fmt.Errorf("read the rights to the %s tables in %s: %w", t.Service, db.where, oneLine{err})
	}
	return missing, nil
}

// checkLogged refuses unlogged tables. PostgreSQL empties them after any crash, and no standby has their rows.
func (db *DB) checkLogged(ctx context.Context, service string, migrations fs.FS) error {
	if !db.Postgres() {
		return nil
	}
	var unlogged []string
	tables, err := tableNames(migrations)
	if err == nil {
		err = db.WithContext(ctx).Raw(`SELECT name FROM unnest(string_to_array(?, ',')) AS name
			JOIN pg_class ON pg_class.oid = to_regclass(name) AND relpersistence = 'u'`, tables).Scan(&unlogged).Error
	}
	switch {
	case err != nil:
		return fmt.Errorf("look for unlogged %s tables in %s: %w", service, db.where, oneLine{err})
	case len(unlogged) > 0:
		return fmt.Errorf("%s has unlogged tables, which any crash empties: run ALTER TABLE ... SET LOGGED on %s", db.where, strings.Join(unlogged, ", "))
	}
	return nil
}

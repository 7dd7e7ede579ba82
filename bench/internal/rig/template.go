package rig

import (
	"context"
	"fmt"
)

// template is the database that a trial with Plan.Prefilled copies. Its name is
// fixed, so that a killed invocation leaves one at most, which the next replaces.
const template = "bench_template"

// Prefill makes the template: a database that setup has made and fill has filled. It does
// so once for the rig, and later calls return what the first did.
func (r *Rig) Prefill(ctx context.Context, fill func(*Trial) error) error {
	if r.prefilled {
		return r.prefillErr
	}
	r.prefilled = true
	r.prefillErr = r.Try(ctx, Plan{Name: "prefill"}, func(t *Trial) error {
		if err := r.dropTemplate(ctx); err != nil {
			return err
		}
		if err := fill(t); err != nil {
			return err
		}
		if err := t.DB.Close(ctx); err != nil { // a database that is in use cannot be renamed
			return err
		}
		return r.administer(ctx, fmt.Sprintf("ALTER DATABASE %s RENAME TO %s", t.id, template))
	})
	return r.prefillErr
}

// copyTemplate copies files where it has the choice. The default since PostgreSQL 15 would
// write every page to the WAL too, and leave a long checkpoint running beside the trial.
func (t *Trial) copyTemplate(ctx context.Context) error {
	conn, err := t.rig.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var strategy string
	err = conn.QueryRow(ctx, `SELECT CASE WHEN current_setting('server_version_num')::int >= 150000 THEN 'STRATEGY FILE_COPY' ELSE '' END`).Scan(&strategy)
	if err == nil {
		_, err = conn.Exec(ctx, fmt.Sprintf("CREATE DATABASE %s TEMPLATE %s %s", t.id, template, strategy))
	}
	return err
}

func (r *Rig) dropTemplate(ctx context.Context) error {
	return r.administer(ctx, "DROP DATABASE IF EXISTS "+template+" WITH (FORCE)")
}

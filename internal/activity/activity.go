// Package activity records who changed what by hand, and why.
//
// Each service keeps its own log, so that an entry commits with the change that it describes. The console merges
// them into one list. A service's migration creates the table:
//
//	CREATE TABLE order_activity (
//	    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, -- on SQLite: integer PRIMARY KEY
//	    acted_at bigint NOT NULL,
//	    action   text NOT NULL,
//	    actor    text NOT NULL,
//	    reason   text NOT NULL,
//	    order_id text NOT NULL DEFAULT '',
//	    target   text NOT NULL DEFAULT '',
//	    amount   bigint NOT NULL DEFAULT 0,
//	    currency text NOT NULL DEFAULT '',
//	    count    bigint NOT NULL DEFAULT 0,
//	    outcome  text NOT NULL DEFAULT ''
//	);
package activity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
)

const (
	defaultLimit = 50
	maxLimit     = 500
)

// Entry is one change.
type Entry struct {
	ID     int64       `json:"id,string"`
	At     millis.Time `json:"at" gorm:"column:acted_at"` // now, if left out
	Action string      `json:"action"`
	By     string      `json:"by" gorm:"column:actor"`
	Reason string      `json:"reason"`

	OrderID  string `json:"order_id,omitempty"`
	Target   string `json:"target,omitempty"` // the id of the letter, job, refund, charge or finding
	Amount   int64  `json:"amount,omitempty"`
	Currency string `json:"currency,omitempty"`
	Count    int64  `json:"count,omitempty"` // of the letters in a job
	Outcome  string `json:"outcome,omitempty"`
}

// Log is one service's entries.
type Log struct {
	Table string
	Path  string // of its route, such as /v1/activity/orders
}

// Add stores an entry in the transaction that makes the change.
func (l Log) Add(tx *gorm.DB, e Entry) error {
	e.At = cmp.Or(e.At, millis.Now())
	if err := tx.Table(l.Table).Create(&e).Error; err != nil {
		return fmt.Errorf("record the %s: %w", e.Action, err)
	}
	return nil
}

// Prune deletes the entries from before a time, or only counts them.
func (l Log) Prune(ctx context.Context, db *database.DB, before time.Time, dryRun bool) (count int64, err error) {
	for after := int64(0); ; {
		var ids []int64
		// Ids rise with time, so the first page with no old entry ends it.
		err := db.WithContext(ctx).Raw(`SELECT id FROM (SELECT id, acted_at FROM `+l.Table+` WHERE id > ? ORDER BY id LIMIT ?) AS page WHERE acted_at < ? ORDER BY id`,
			after, maxLimit, millis.Of(before)).Scan(&ids).Error
		if err == nil && len(ids) > 0 && !dryRun {
			err = db.Write(ctx, func(tx *gorm.DB) error { return tx.Exec(`DELETE FROM `+l.Table+` WHERE id IN ?`, ids).Error })
		}
		if err != nil {
			return count, fmt.Errorf("prune %s: %w", l.Table, err)
		}
		if len(ids) == 0 {
			return count, nil
		}
		count, after = count+int64(len(ids)), ids[len(ids)-1]
	}
}

// Page is the route's answer, with the newest entry first. Any entry's id serves as the parameter after.
type Page struct {
	Items []Entry `json:"items"`
	Next  *string `json:"next"`
}

// Serve adds the route, for operators. problemFor words a database's failure, as in [httpserve.JSON].
func (l Log) Serve(srv *httpserve.Server, db *database.DB, problemFor func(*http.Request, error) *httpserve.Problem) {
	srv.Handle(httpserve.Operator, "GET "+l.Path, httpserve.JSON(func(_ http.ResponseWriter, r *http.Request) (any, error) {
		return l.page(r, db)
	}, problemFor))
}

func (l Log) page(r *http.Request, db *database.DB) (Page, error) {
	limit, after := defaultLimit, int64(math.MaxInt64)
	problem := httpserve.ParseQuery(r, httpserve.Limit(&limit, maxLimit), httpserve.Parameter{Name: "after", Set: func(value string) (err error) {
		if after, err = strconv.ParseInt(value, 10, 64); err != nil {
			return errors.New("must be an entry's id, such as the last page's next")
		}
		return nil
	}})
	if problem != nil {
		return Page{}, problem
	}

	p := Page{Items: []Entry{}}
	// The extra row tells whether there is a next page.
	err := db.WithContext(r.Context()).Table(l.Table).Where("id < ?", after).Order("id DESC").Limit(limit + 1).Find(&p.Items).Error
	if err != nil {
		return Page{}, fmt.Errorf("list the activity: %w", err)
	}
	if len(p.Items) > limit {
		p = Page{p.Items[:limit], new(strconv.FormatInt(p.Items[limit-1].ID, 10))}
	}
	return p, nil
}

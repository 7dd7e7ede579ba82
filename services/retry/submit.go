package retry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
)

const (
	// dryRunLifetime is how long a dry run waits for its confirmation.
	dryRunLifetime = 24 * time.Hour
	// resendWindow is how long after a job's end the same request is still taken for a resend.
	resendWindow = 10 * time.Minute
)

// submission is a bulk request that has been checked.
type submission struct {
	job
	limit   int
	address string // the caller's, which stands for a name in a request that has none
	// filterHash stands for the action and the filter as they were typed, so that "2h" matches itself a minute later.
	filterHash string
}

// madeByCaller allows for a dry run without a name, since people often sign only the real request.
func (s submission) madeByCaller(d dryRun) bool { return d.By == s.By || d.By == s.address }

// dryRun is what a dry run showed. The server remembers it, so the job that follows is bound by it even if the caller
// only sends the same line again without dry_run.
type dryRun struct {
	ID         string `gorm:"primaryKey"`
	FilterHash string
	Filter     filter `gorm:"column:criteria;serializer:json"` // with its times fixed
	By         string `gorm:"column:actor"`
	AllowOld   bool
	AtMost     int
	NewestID   int64 // of the whole store
	LastID     int64 // of the letters that it showed
	ShownAt    millis.Time
	Used       bool // a job has taken on all that it showed, so it binds no further job
}

func (dryRun) TableName() string { return "dead_letter_dry_runs" }

func newestID(db *gorm.DB) (id int64, err error) {
	err = db.Model(&letter{}).Select("coalesce(max(id), 0)").Scan(&id).Error
	return id, err
}

// preview plans a job without starting it.
func (o *office) preview(ctx context.Context, s submission) (job, error) {
	db := o.db.WithContext(ctx)
	s.ShownAt = o.now()
	newest, err := newestID(db)
	if err != nil {
		return job{}, err
	}
	j, err := o.plan(db, s.job, newest, s.limit)
	if err != nil {
		return j, err
	}
	j.State, j.Plan = jobDryRun, rand.Text()
	return j, o.db.Write(ctx, func(tx *gorm.DB) error {
		if err := tx.Where("shown_at < ?", o.now().Add(-dryRunLifetime)).Delete(&dryRun{}).Error; err != nil {
			return err
		}
		return tx.Create(&dryRun{
			ID: j.Plan, FilterHash: s.filterHash, Filter: j.Filter, By: j.By, AllowOld: j.AllowOld, AtMost: s.limit,
			NewestID: newest, LastID: j.LastID, ShownAt: j.ShownAt,
		}).Error
	})
}

// start stores a job for the leading instance to run, or returns the one that this request has started before.
func (o *office) start(ctx context.Context, s submission) (j job, err error) {
	err = o.db.Write(ctx, func(tx *gorm.DB) error {
		if err := lockLetters(tx); err != nil {
			return err
		}
		shown, err := findDryRun(tx, s)
		if err != nil {
			return err
		}
		if j, err = findResent(tx, s, shown); err != nil || j.Repeated {
			return err
		}
		j, err = o.create(tx, s, shown)
		return err
	})
	if err != nil || j.Repeated {
		return j, err
	}
	o.log.Info("dead-letter job started", "job", j.ID, "action", j.Action, "letters", j.Total, "by", j.By, "reason", j.Reason)
	select {
	case o.jobStarted <- struct{}{}:
	default:
	}
	return j, nil
}

// findDryRun gives the dry run that a request confirms, or one without an ID if there is none. A request can name its
// plan. Otherwise it gets the latest with this filter: under the caller's name, else from their address, else anybody's.
func findDryRun(tx *gorm.DB, s submission) (shown dryRun, err error) {
	alike := func() *gorm.DB {
		return tx.Where("filter_hash = ? AND shown_at >= ? - ?", s.filterHash, database.NowMillis(tx), dryRunLifetime.Milliseconds()).
			Order("shown_at DESC, newest_id DESC").Limit(1)
	}
	if s.Plan != "" {
		if err = alike().Where("id = ?", s.Plan).Find(&shown).Error; err == nil && shown.ID == "" {
			err = httpserve.FieldProblem(http.StatusUnprocessableEntity, "plan", errors.New("names no dry run of the last day with this action and filter"))
		}
		return shown, err
	}
	for _, actor := range []string{s.By, s.address} {
		if err = alike().Where("NOT used AND actor = ?", actor).Find(&shown).Error; err != nil || shown.ID != "" {
			return shown, err
		}
	}
	err = alike().Where("NOT used").Find(&shown).Error
	return shown, err
}

// findResent gives the job, marked as repeated, that an earlier copy of the request started.
func findResent(tx *gorm.DB, s submission, shown dryRun) (earlier job, err error) {
	q := tx.Order("id DESC").Limit(1)
	switch {
	case s.IdempotencyKey != "":
		q = q.Where("idempotency_key = ?", s.IdempotencyKey)
	case s.Plan != "":
		q = q.Where("plan = ?", s.Plan)
	default:
		// A resend looks the same as a request for a second job. It is taken for a resend, which touches fewer letters,
		// unless the caller has acknowledged the ended job or has made a new dry run since it started.
		q = q.Where("request_hash = ? AND (state = ? OR (NOT acknowledged AND ended_at > ? - ?))",
			s.RequestHash, jobRunning, database.NowMillis(tx), resendWindow.Milliseconds())
		if s.madeByCaller(shown) {
			q = q.Where("(started_at > ? OR plan = ?)", shown.ShownAt, shown.ID)
		}
	}
	if err := q.Find(&earlier).Error; err != nil {
		return earlier, fmt.Errorf("look for an earlier job: %w", err)
	}
	earlier.Repeated = earlier.ID != 0
	if earlier.Repeated && s.IdempotencyKey != "" && earlier.RequestHash != s.RequestHash {
		return earlier, httpserve.FieldProblem(http.StatusUnprocessableEntity, "Idempotency-Key", fmt.Errorf("was used for another request, which started job %d", earlier.ID))
	}
	return earlier, nil
}

func (o *office) create(tx *gorm.DB, s submission, shown dryRun) (job, error) {
	var running int64
	if err := tx.Model(&job{}).Where("state = ?", jobRunning).Count(&running).Error; err != nil {
		return job{}, fmt.Errorf("count running jobs: %w", err)
	}
	if running >= maxRunningJobs {
		return job{}, fmt.Errorf("%w: %d is the limit; wait for one or cancel it", errTooManyJobs, maxRunningJobs)
	}
	s.ShownAt = o.now()
	upTo, err := newestID(tx)
	if err == nil && shown.ID != "" {
		upTo, err = confirm(tx, &s, shown)
	}
	if err != nil {
		return job{}, err
	}
	j, err := o.plan(tx, s.job, upTo, s.limit)
	if err != nil {
		return j, err
	}
	j.State = jobRunning
	if j.Total == 0 {
		j.State, j.EndedAt = jobDone, j.StartedAt
	}
	if err := tx.Create(&j).Error; err != nil {
		return j, fmt.Errorf("store the job: %w", err)
	}
	// After a job that only tries the first few letters, the dry run also binds the job that takes the rest.
	firstFew := s.limit > 0 && j.Total == int64(s.limit) && j.LastID < shown.LastID
	if shown.ID == "" || firstFew {
		return j, nil
	}
	return j, tx.Model(&dryRun{}).Where("filter_hash = ? AND actor = ? AND shown_at <= ?", shown.FilterHash, shown.By, shown.ShownAt).
		Update("used", true).Error
}

// confirm binds a submission to its dry run, and returns the highest id that the job may take.
func confirm(tx *gorm.DB, s *submission, shown dryRun) (upTo int64, err error) {
	upTo = shown.NewestID
	// If some of the letters shown have closed since, a limit must not be filled up with the next ones, which were not shown.
	if s.AllowOld == shown.AllowOld && (s.Plan != "" || s.limit > 0 && s.limit <= shown.AtMost) {
		upTo = shown.LastID
	}
	if err := letters(tx, stateOpen, s.Filter).Where(matchedAfter(tx, shown)).Count(&s.NotShown).Error; err != nil {
		return 0, err
	}
	// In somebody else's dry run from hours ago, "since 2h" reaches further back than this caller has asked for.
	if s.Plan == "" && shown.By != s.By {
		shown.Filter.Since = s.Filter.Since
	}
	s.Plan, s.Filter, s.ShownAt = shown.ID, shown.Filter, shown.ShownAt
	return upTo, nil
}

// matchedAfter is the condition for letters that arrived after a dry run, or came to match its filter only later.
func matchedAfter(tx *gorm.DB, shown dryRun) *gorm.DB {
	late := tx.Where("id > ?", shown.NewestID)
	if shown.Filter.Until != 0 {
		late = late.Or("dead_at >= ?", shown.Filter.Until)
	}
	if shown.Filter.Cause != "" {
		late = late.Or("cause_changed_at >= ?", shown.ShownAt)
	}
	if shown.Filter.InDoubt != nil {
		late = late.Or("doubt_changed_at >= ?", shown.ShownAt)
	}
	return late
}

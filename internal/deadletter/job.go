package deadletter

import (
	"time"

	"example.com/payonce/internal/millis"
)

const (
	maxRunningJobs = 8
	defaultRate    = 50 // letters a second
	maxRate        = 10_000

	// dryRunLifetime is how long after a dry run a job can follow it.
	dryRunLifetime = 24 * time.Hour
	// repeatWindow is how long after a job's end the same request still gets that job back instead of a new one.
	repeatWindow = 10 * time.Minute
)

const (
	jobRunning   = "running"
	jobDone      = "done"
	jobCancelled = "cancelled"
	jobStopped   = "stopped" // by itself; Note says why
	jobDryRun    = "dry_run" // never stored
)

// job is a bulk replay or discard. It lives in the database, so it outlasts its caller and any crash.
type job struct {
	ID       int64  `json:"id,string,omitempty"`
	Action   string `json:"action"`
	State    string `json:"state"`
	Note     string `json:"note,omitempty"`
	Filter   filter `json:"filter" gorm:"column:criteria;serializer:json"`
	Rate     int    `json:"rate"`
	By       string `json:"by" gorm:"column:actor"`
	Reason   string `json:"reason"`
	AllowOld bool   `json:"allow_old"`

	Total    int64   `json:"total"`
	Totals   []total `json:"totals" gorm:"serializer:json"`
	TooOld   int64   `json:"too_old"`   // matched, but left out because AllowOld is not set
	NotShown int64   `json:"not_shown"` // matched, but left out because they came, or came to match, after the dry run
	Done     int64   `json:"done"`
	Skipped  int64   `json:"skipped"`   // somebody else got there first
	Failed   int64   `json:"failed"`    // discards that left their letter open
	Paid     int64   `json:"paid"`      // discards that found their payment paid
	CameBack int64   `json:"came_back"` // replays that were dead letters again while the job ran

	StartedAt millis.Time `json:"started_at"`
	EndedAt   millis.Time `json:"ended_at,omitzero"`

	// The job works through the ids above AfterID, up to LastID, which is fixed at the start. A replay that fails again
	// becomes a new letter with a higher id, so the job never replays it a second time.
	AfterID int64 `json:"-"`
	LastID  int64 `json:"-"`

	Plan    string      `json:"plan,omitempty"` // the id of the dry run
	ShownAt millis.Time `json:"-"`              // when the dry run was made; without one, when the job began

	// These tell a repeated request from a request for a second job: see findEarlierJob.
	IdempotencyKey string `json:"-"`
	RequestHash    string `json:"-"`
	Acknowledged   bool   `json:"-"`
	Repeated       bool   `json:"repeated,omitempty" gorm:"-"` // set only in the answer to a repeated request
}

func (job) TableName() string { return "dead_letter_jobs" }

// letterAction is the action that the job records on each of its letters.
func (j job) letterAction() action {
	return action{By: j.By, Reason: j.Reason, AllowOld: j.AllowOld, JobID: j.ID}
}

func (j job) skipsOldOrders() bool { return j.Action == actionReplay && !j.AllowOld }

// jobRequest is a valid request for a job, or for a dry run of one.
type jobRequest struct {
	job
	limit   int
	address string // the caller's, which is used as By when the request gives no name
	// filterHash is a hash of the action and the filter as they were typed, so that "2h" still matches "2h" a minute later.
	filterHash string
}

// madeByCaller reports whether a dry run is this caller's own. The address counts too, since people often give their
// name only in the real request.
func (req jobRequest) madeByCaller(d dryRun) bool { return d.By == req.By || d.By == req.address }

// dryRun records what a dry run showed. The job that follows takes only those letters, even if the caller does no
// more than send the same request again without dry_run.
type dryRun struct {
	ID         string `gorm:"primaryKey"` // the API calls it the plan
	FilterHash string
	Filter     filter `gorm:"column:criteria;serializer:json"` // with times such as "2h" turned into fixed ones
	By         string `gorm:"column:actor"`
	AllowOld   bool
	AtMost     int   // the request's limit
	NewestID   int64 // the highest id of any letter at the time
	LastID     int64 // the highest id of the letters that it showed
	ShownAt    millis.Time
	Used       bool // a job has covered all that it showed, so no later job follows it
}

func (dryRun) TableName() string { return "dead_letter_dry_runs" }

package deadletter

import (
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
)

const (
	maxRunningJobs = 8
	stepsPerSecond = 10

	// These are letters a second. A replay's default can be high, since its credit and the provider's limit pace it.
	defaultDiscardRate = 50
	defaultReplayRate  = 1000
	maxRate            = 10_000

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

	// jobRunningNewer is stored in place of jobRunning for a job that the last release must leave alone during an
	// upgrade. That release would replay without credit, and would take a filter by from_job for no filter.
	jobRunningNewer = "active"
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

	Total       int64   `json:"total"`
	Totals      []total `json:"totals" gorm:"serializer:json"`
	TooOld      int64   `json:"too_old"`     // matched, but left out because AllowOld is not set
	NotShown    int64   `json:"not_shown"`   // matched, but left out because they came, or came to match, after the dry run
	Undecodable int64   `json:"undecodable"` // matched, but left out because a replay would only send them straight back
	NoOrder     int64   `json:"no_order"`    // of a discard's Total, those that may stand for no order
	Done        int64   `json:"done"`        // letters that it has closed
	Skipped     int64   `json:"skipped"`     // somebody else got there first
	Failed      int64   `json:"failed"`      // letters that it had to leave open

	// A replay's Done is the sum of these five. A discard has only Paid, for the orders that it found paid.
	Waiting    int64 `json:"waiting" gorm:"-"`
	Paid       int64 `json:"paid"`
	Declined   int64 `json:"declined"`
	HandedOver int64 `json:"handed_over"` // the order now waits for its customer, its bank or a capture
	CameBack   int64 `json:"came_back"`

	Credit int64 `json:"-"` // see job_credit.go

	StartedAt millis.Time `json:"started_at"`
	EndedAt   millis.Time `json:"ended_at,omitzero"`

	// The job takes ids up to LastID, which is fixed at the start. A replay that fails again becomes a new letter with
	// a higher id, so the job never replays it a second time. A discard has got as far as AfterID.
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

// AfterFind is called by gorm, and fills in what is not stored as it is shown.
func (j *job) AfterFind(*gorm.DB) error {
	if j.State == jobRunningNewer {
		j.State = jobRunning
	}
	if j.Action == actionReplay {
		j.Waiting = j.Done - j.Paid - j.Declined - j.HandedOver - j.CameBack
	}
	return nil
}

// stepSize is the most letters that one step may take, to keep to the job's rate.
func (j job) stepSize() int { return max(j.Rate/stepsPerSecond, 1) }

// timeFor is how long so many letters take at the job's rate.
func (j job) timeFor(letters int) time.Duration {
	return time.Duration(letters) * time.Second / time.Duration(j.Rate)
}

// letterAction is the action that the job records on each of its letters.
func (j job) letterAction() action {
	return action{By: j.By, Reason: j.Reason, AllowOld: j.AllowOld, JobID: j.ID}
}

func (j job) skipsOldOrders() bool { return j.Action == actionReplay && !j.AllowOld }

// skipsUndecodable reports whether the job leaves out the letters that a replay would send straight back. Naming their
// cause says that it has been mended. A stored job that counted none may be from the last release, whose total includes them.
func (j job) skipsUndecodable() bool {
	return j.Action == actionReplay && j.Filter.Cause == "" && (j.ID == 0 || j.Undecodable > 0)
}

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

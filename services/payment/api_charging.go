package payment

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/services/payment/internal/resilience"
)

// charging is the answer of /v1/charging. The breaker and the count of waiting
// payments are those of the instance that answers.
type charging struct {
	Paused   bool                      `json:"paused"`
	By       string                    `json:"by"`
	Reason   string                    `json:"reason"`
	Since    *time.Time                `json:"since"`
	Version  string                    `json:"version"`
	Provider resilience.ProviderHealth `json:"provider"`
	Breaker  resilience.BreakerState   `json:"breaker"`
	Waiting  int                       `json:"waiting"`
}

func (a api) getCharging(_ http.ResponseWriter, r *http.Request) (any, error) {
	pause, health, err := a.shared.Status(r.Context())
	guard := a.shared.Guard.Status()
	return charging{
		Paused: pause.Paused, By: pause.ChangedBy, Reason: pause.Reason, Since: pause.ChangedAt, Version: pause.Version(),
		Provider: health, Breaker: guard.Breaker, Waiting: guard.Waiting,
	}, err
}

func (a api) putCharging(w http.ResponseWriter, r *http.Request) (any, error) {
	var body struct {
		Paused    *bool   `json:"paused"`
		By        string  `json:"by"`
		Reason    string  `json:"reason"`
		IfVersion *string `json:"if_version"`
	}
	if problem := httpserve.DecodeJSON(w, r, &body); problem != nil {
		return nil, problem
	}
	if body.Paused == nil {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "paused", errors.New("is required: true to pause charging, false to resume it"))
	}
	if problem := checkActor(&body.By, &body.Reason); problem != nil {
		return nil, problem
	}
	var ifVersion string
	if body.IfVersion != nil {
		// A script that failed to read the version must not go on unchecked.
		if ifVersion = strings.TrimSpace(*body.IfVersion); ifVersion == "" {
			return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "if_version", errors.New("is empty: send the version of GET /v1/charging, or leave it out"))
		}
	}
	inForce, err := a.shared.SetPause(r.Context(), resilience.Pause{Paused: *body.Paused, ChangedBy: body.By, Reason: body.Reason}, ifVersion)
	if errors.Is(err, resilience.ErrPauseChanged) {
		return nil, &httpserve.Problem{Status: http.StatusConflict, Field: "if_version", Detail: "nothing was changed, since your version is out of date: " + describePause(inForce)}
	}
	if err != nil {
		return nil, err
	}
	a.ledger.monitor.Wrote()
	return a.getCharging(w, r)
}

func describePause(p resilience.Pause) string {
	if p.ChangedAt == nil {
		return "charging is on, and no pause is on record"
	}
	return fmt.Sprintf("%s %sd charging at %s (%s)", p.ChangedBy, p.Action(), p.ChangedAt.UTC().Format(time.RFC3339), cmp.Or(p.Reason, "no reason given"))
}

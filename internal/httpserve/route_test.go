package httpserve

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARoutesResultBecomesItsAnswer(t *testing.T) {
	t.Parallel()
	answerTo := func(value any, err error) *httptest.ResponseRecorder {
		route := func(http.ResponseWriter, *http.Request) (any, error) { return value, err }
		problemFor := func(*http.Request, error) *Problem {
			return &Problem{Status: http.StatusServiceUnavailable, Detail: "try again"}
		}
		w := httptest.NewRecorder()
		JSON(route, problemFor).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}

	w := answerTo([]int{1}, nil)
	assert.Equal(t, []any{http.StatusOK, "[1]\n"}, []any{w.Code, w.Body.String()})
	w = answerTo(Accepted{Location: "/jobs/1", Body: 1}, nil)
	assert.Equal(t, []any{http.StatusAccepted, "/jobs/1", "1\n"}, []any{w.Code, w.Header().Get("Location"), w.Body.String()})

	w = answerTo(1, fmt.Errorf("start a job: %w", FieldProblem(http.StatusUnprocessableEntity, "plan", errors.New("is unknown"))))
	assert.Equal(t, `"plan" is unknown`, problemOf(t, w, http.StatusUnprocessableEntity).Detail)
	w = answerTo(1, errors.New("the database's own words"))
	assert.Equal(t, "try again", problemOf(t, w, http.StatusServiceUnavailable).Detail)
}

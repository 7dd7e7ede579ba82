package audit

import (
	"errors"
	"net/http"

	"example.com/payonce/internal/httpserve"
)

const reportPath = "/v1/audit"

// Mount adds the audit's routes to srv. The audit is ready when its database is.
// A source that is away does not make it unready: the report says so instead.
func (s *Service) Mount(srv *httpserve.Server) {
	for pattern, route := range map[string]httpserve.Route{
		"GET " + reportPath:                      s.getReport,
		"GET " + reportPath + "/orders/{id}":     s.getOrder,
		"GET " + findingsPath:                    s.getFindings,
		"GET " + findingsPath + "/{id}":          s.getFinding,
		"POST " + findingsPath + "/{id}/resolve": s.postResolve,
	} {
		srv.Handle(httpserve.Operator, pattern, httpserve.JSON(route, s.problemFor))
	}
	srv.Handle(httpserve.Operator, "GET "+findingsPath+".csv", http.HandlerFunc(s.getCSV))
	srv.Handle(httpserve.Operator, "POST "+refreshPath, http.HandlerFunc(s.postRefresh))
	activityLog.Serve(srv, s.deps.DB, s.problemFor)
	srv.AddReadyCheck("audit database", s.deps.DB.Ping)
}

func (s *Service) getReport(_ http.ResponseWriter, r *http.Request) (any, error) {
	return s.Report(r.Context())
}

func (s *Service) problemFor(r *http.Request, err error) *httpserve.Problem {
	if p, ok := errors.AsType[*httpserve.Problem](err); ok {
		return p
	}
	s.log.DebugContext(r.Context(), "cannot answer", "route", r.Pattern, "error", err) // Run logs the outage
	return &httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "the audit's database is unavailable: ask again shortly"}
}

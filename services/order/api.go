package order

import (
	_ "embed"
	"errors"
	"fmt"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"golang.org/x/sync/semaphore"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/telemetry"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// maxListings is lower than the bound on other requests: each holds a whole page.
const maxListings = 64

//go:embed openapi.json
var openAPI []byte

// Mount adds the order API to srv.
//
// The service is ready when its database is, and has lost nothing. Kafka and the registry
// are left out on purpose: were they in, a load balancer would turn orders away during the
// very outage that the outbox is there to absorb.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Client, "POST /v1/orders", httpserve.JSON(countRefusals(s.metrics.refused, bounded(s.cfg.MaxRequests, s.create)), s.storageProblem))
	srv.Handle(httpserve.Client, "GET /v1/orders/{id}", httpserve.JSON(bounded(s.cfg.MaxRequests, s.get), s.storageProblem))
	srv.Handle(httpserve.Client, "GET /v1/orders", httpserve.JSON(bounded(maxListings, s.list), s.storageProblem))
	operation := func(pattern string, kind schemas.CommandType, route httpserve.Route) {
		refused := func(*httpserve.Problem) { s.metrics.requests.WithLabelValues(string(kind), "refused").Inc() }
		srv.Handle(httpserve.Client, pattern, httpserve.JSON(countRefusals(refused, bounded(s.cfg.MaxRequests, route)), s.storageProblem))
	}
	operation("POST /v1/orders/{id}/cancel", schemas.CommandCancel, s.cancel)
	operation("POST /v1/orders/{id}/capture", schemas.CommandCapture, s.capture)
	operation("POST /v1/orders/{id}/refunds", schemas.CommandRefund, s.createRefund)
	srv.Handle(httpserve.Client, "GET /v1/orders/{id}/refunds", httpserve.JSON(bounded(maxListings, s.listRefunds), s.storageProblem))
	activityLog.Serve(srv, s.deps.DB, s.storageProblem)
	srv.Handle(httpserve.Public, "GET /openapi.json", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(openAPI)
	}))
	srv.AddReadyCheck("database", s.deps.DB.Ping)
	srv.AddReadyCheck("database", s.monitor.ErrNow)
}

var (
	noSuchOrder = &httpserve.Problem{Status: http.StatusNotFound, Field: "id", Detail: "no order has this id"}

	busy = &httpserve.Problem{
		Status: http.StatusServiceUnavailable,
		Detail: "too many requests are in progress: send this one again shortly",
	}
	backlogged = &httpserve.Problem{
		Status: http.StatusTooManyRequests,
		Detail: "too many accepted orders are waiting to be processed: send this request again later",
	}
	unavailable = &httpserve.Problem{
		Status: http.StatusServiceUnavailable,
		Detail: "the database is unavailable: send this request again, unchanged, shortly",
	}
	broken = &httpserve.Problem{
		Status: http.StatusInternalServerError,
		Detail: "the request could not be stored; the server's log has the cause",
	}
)

// countRefusals counts the problems that a route answers with. A client that hung up was not refused.
func countRefusals(count func(*httpserve.Problem), next httpserve.Route) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		answer, err := next(w, r)
		if p, ok := errors.AsType[*httpserve.Problem](err); ok && r.Context().Err() == nil {
			count(p)
		}
		return answer, err
	}
}

// bounded refuses at once past the limit. A queue would only turn overload into
// memory and timeouts.
func bounded(limit int, next httpserve.Route) httpserve.Route {
	slots := semaphore.NewWeighted(int64(limit))
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		if !slots.TryAcquire(1) {
			return nil, busy
		}
		defer slots.Release(1)
		return next(w, r)
	}
}

// create answers once the order and its event are on disk. It never waits for Kafka.
func (s *Service) create(w http.ResponseWriter, r *http.Request) (any, error) {
	key, p := readKey(r, "order")
	if p != nil {
		return nil, p
	}
	asked, p := readContent(w, r, s.deps.Provider)
	if p != nil {
		return nil, p
	}
	if err := s.admit(); err != nil {
		return nil, err
	}

	ctx := tracing.WithTraceParent(r.Context(), r.Header.Get(tracing.Header))
	ctx, span := tracing.StartSpan(ctx, "accept order")
	defer span.End()
	got, err := s.intake.submit(ctx, key, asked)
	if err != nil {
		span.RecordError(err)
		return nil, s.storageProblem(r.WithContext(ctx), err)
	}
	if rival := got.rival; rival != nil {
		return nil, &httpserve.Problem{
			Status: http.StatusConflict, Field: "reference", DuplicateOf: rival.ID,
			Detail: fmt.Sprintf("order %s has this reference and is %s: a reference can be used again only once its order has failed or been refunded in full", rival.ID, rival.Status),
		}
	}
	span.SetAttributes(attribute.String("order_id", got.order.ID))

	if got.order.restored() {
		// It may have come back from the provider, where anyone can edit the metadata, and which lacks the terms.
		asked.Metadata = got.order.Metadata
		if got.order.terms() == (provider.Terms{}) && got.order.NotBefore == nil {
			asked.setTerms(provider.Terms{})
			asked.NotBefore = nil
		}
	}
	if field := asked.firstDifference(got.order.content); field != "" {
		return nil, unprocessable(keyHeader, "this Idempotency-Key belongs to an order with another "+field+": use a new key for a new order")
	}
	if got.created {
		s.metrics.accepted.Inc()
		s.log.DebugContext(telemetry.WithOrderID(ctx, got.order.ID), "order accepted")
	} else {
		s.metrics.repeated.Inc()
		w.Header().Set(replayedHeader, "true")
	}
	return httpserve.Accepted{Location: "/v1/orders/" + got.order.ID, Body: got.order}, nil
}

// admit refuses a write during an alarm, when the database may have forgotten earlier requests, and while the outbox is full.
func (s *Service) admit() error {
	if err := s.monitor.Err(); err != nil {
		return err
	}
	if s.unsent() >= s.cfg.MaxUnsent {
		return backlogged
	}
	return nil
}

func (s *Service) unsent() int64 { return s.outbox.Backlog() + s.gate.count.Load() }

func (s *Service) get(_ http.ResponseWriter, r *http.Request) (any, error) { return s.orderInPath(r) }

func (s *Service) orderInPath(r *http.Request) (order, error) {
	id, ok := parseID(r.PathValue("id"))
	if !ok {
		return order{}, noSuchOrder
	}
	return s.reader.get(r.Context(), id)
}

func (s *Service) list(_ http.ResponseWriter, r *http.Request) (any, error) {
	f, p := readFilter(r)
	if p != nil {
		return nil, p
	}
	found, err := s.reader.list(r.Context(), f)
	if found.Held = s.gate.count.Load() > 0; err == nil {
		found.PrunedBefore, err = s.reader.horizon(r.Context())
	}
	return found, err
}

// storageProblem keeps the database's own words for the log. An outage fails
// every request, so it is logged only now and then.
func (s *Service) storageProblem(r *http.Request, err error) *httpserve.Problem {
	ctx := r.Context()
	if !database.Unavailable(err) && !errors.Is(err, errNotStored) {
		s.log.ErrorContext(ctx, "the database refused a valid request", "route", r.Pattern, "error", err)
		return broken
	}
	if ctx.Err() == nil {
		s.outageLog.Do(func() { s.log.WarnContext(ctx, "answering 503 while the database is unavailable", "error", err) })
	}
	return unavailable
}

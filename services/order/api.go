package order

import (
	_ "embed"
	"errors"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"golang.org/x/sync/semaphore"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/telemetry"
)

// maxListings is lower than the bound on other requests: each holds a whole page.
const maxListings = 64

//go:embed openapi.json
var openAPI []byte

// A route writes its answer, or returns the problem to answer with.
type route func(http.ResponseWriter, *http.Request) *httpserve.Problem

// Mount adds the order API to srv.
//
// The service is ready when its database is. Kafka and the registry are left
// out on purpose: were they in, a load balancer would turn orders away during
// the very outage that the outbox is there to absorb.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Client, "POST /v1/orders", serve(bounded(s.cfg.MaxRequests, s.create), s.metrics.refused))
	srv.Handle(httpserve.Client, "GET /v1/orders/{id}", serve(bounded(s.cfg.MaxRequests, s.get), nil))
	srv.Handle(httpserve.Client, "GET /v1/orders", serve(bounded(maxListings, s.list), nil))
	srv.Handle(httpserve.Public, "GET /openapi.json", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(openAPI)
	}))
	srv.AddReadyCheck("database", s.deps.DB.Ping)
}

var (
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
		Detail: "the order could not be stored; the server's log has the cause",
	}
)

func serve(next route, onProblem func(*httpserve.Problem)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p := next(w, r)
		if p == nil {
			return
		}
		if onProblem != nil && r.Context().Err() == nil { // a client that hung up was not refused
			onProblem(p)
		}
		httpserve.WriteProblem(w, *p)
	}
}

// bounded refuses at once past the limit. A queue would only turn overload into
// memory and timeouts.
func bounded(limit int, next route) route {
	slots := semaphore.NewWeighted(int64(limit))
	return func(w http.ResponseWriter, r *http.Request) *httpserve.Problem {
		if !slots.TryAcquire(1) {
			return busy
		}
		defer slots.Release(1)
		return next(w, r)
	}
}

// create answers once the order and its event are on disk. It never waits for Kafka.
func (s *Service) create(w http.ResponseWriter, r *http.Request) *httpserve.Problem {
	key, p := readKey(r)
	if p != nil {
		return p
	}
	asked, p := readContent(w, r)
	if p != nil {
		return p
	}
	if s.outbox.Backlog() >= s.cfg.MaxUnsent {
		return backlogged
	}

	ctx := telemetry.WithTraceParent(r.Context(), r.Header.Get(telemetry.TraceHeader))
	ctx, span := telemetry.StartSpan(ctx, "accept order")
	defer span.End()
	got, err := s.intake.submit(ctx, key, asked)
	if err != nil {
		span.RecordError(err)
		return s.storageProblem(r.WithContext(ctx), err)
	}
	span.SetAttributes(attribute.String("order_id", got.order.ID))

	if field := asked.firstDifference(got.order.content); field != "" {
		return unprocessable(keyHeader, "this Idempotency-Key belongs to an order with another "+field+": use a new key for a new order")
	}
	if got.created {
		s.metrics.accepted.Inc()
		s.log.DebugContext(telemetry.WithOrderID(ctx, got.order.ID), "order accepted")
	} else {
		s.metrics.repeated.Inc()
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.Header().Set("Location", "/v1/orders/"+got.order.ID)
	httpserve.WriteJSON(w, http.StatusAccepted, got.order)
	return nil
}

func (s *Service) get(w http.ResponseWriter, r *http.Request) *httpserve.Problem {
	found, err := order{}, errNoSuchOrder
	if id, ok := parseID(r.PathValue("id")); ok {
		found, err = s.reader.get(r.Context(), id)
	}
	if errors.Is(err, errNoSuchOrder) {
		return &httpserve.Problem{Status: http.StatusNotFound, Field: "id", Detail: "no order has this id"}
	}
	if err != nil {
		return s.storageProblem(r, err)
	}
	httpserve.WriteJSON(w, http.StatusOK, found)
	return nil
}

func (s *Service) list(w http.ResponseWriter, r *http.Request) *httpserve.Problem {
	f, p := readFilter(r)
	if p != nil {
		return p
	}
	found, err := s.reader.list(r.Context(), f)
	if err != nil {
		return s.storageProblem(r, err)
	}
	httpserve.WriteJSON(w, http.StatusOK, found)
	return nil
}

// storageProblem keeps the database's own words for the log. An outage fails
// every request, so it is logged only now and then.
func (s *Service) storageProblem(r *http.Request, err error) *httpserve.Problem {
	ctx := r.Context()
	if !database.Unavailable(err) {
		s.log.ErrorContext(ctx, "the database refused a valid request", "route", r.Pattern, "error", err)
		return broken
	}
	if ctx.Err() == nil {
		s.outageLog.Do(func() { s.log.WarnContext(ctx, "answering 503 while the database is unavailable", "error", err) })
	}
	return unavailable
}

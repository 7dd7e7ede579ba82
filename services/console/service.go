// Package console serves the pipeline's web page, and passes the page's
// requests on to the other services.
//
// It lends no authority: it passes on only a fixed list of routes, with the
// caller's own key. It keeps no state and polls nothing, so it costs nothing
// while no browser is open.
package console

import (
	"context"
	"log/slog"
	"net/http"

	iso "github.com/bojanz/currency"

	"example.com/payonce/internal/httpserve"
)

const apiPrefix = "/console/api"

// Deps are what the console needs from its process.
type Deps struct {
	Logger *slog.Logger
}

// Service is the console.
type Service struct {
	upstreams []upstream
	transport *http.Transport
	log       *slog.Logger
}

// New contacts no service: any of them may be away.
func New(_ context.Context, cfg Config, deps Deps) (*Service, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return &Service{upstreams: cfg.upstreams(), transport: newTransport(), log: deps.Logger}, nil
}

// Mount adds the page at / and all else under /console. The page and its files
// hold no data, so they need no key, and can show the sign-in.
func (s *Service) Mount(srv *httpserve.Server) {
	srv.Handle(httpserve.Public, "GET /{$}", http.HandlerFunc(servePage))
	srv.Handle(httpserve.Public, "GET /console/assets/{file...}", http.HandlerFunc(serveAsset))
	srv.Handle(httpserve.Operator, "GET "+apiPrefix+"/setup", http.HandlerFunc(s.serveSetup))
	for _, u := range s.upstreams {
		for _, route := range u.routes {
			srv.Under(apiPrefix+"/"+u.name).Handle(httpserve.Operator, route, s.forwardTo(u))
		}
	}
}

// Run waits for ctx to end.
func (s *Service) Run(ctx context.Context) error {
	<-ctx.Done()
	s.transport.CloseIdleConnections()
	return nil
}

// setup is what the page asks for first, which also tries its key.
type setup struct {
	// Absent says, by service, why the console cannot ask it.
	Absent map[string]string `json:"absent"`
	// Decimals is by currency. A browser's own table differs from the pipeline's in places.
	Decimals map[string]uint8 `json:"decimals"`
}

func (s *Service) serveSetup(w http.ResponseWriter, _ *http.Request) {
	answer := setup{Absent: map[string]string{}, Decimals: map[string]uint8{}}
	for _, u := range s.upstreams {
		if u.base == "" {
			answer.Absent[u.name] = u.whyAbsent()
		}
	}
	for _, code := range iso.GetCurrencyCodes() {
		answer.Decimals[code], _ = iso.GetDigits(code)
	}
	httpserve.WriteJSON(w, http.StatusOK, answer)
}

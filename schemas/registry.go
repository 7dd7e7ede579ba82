package schemas

import (
	"errors"
	"net/url"
	"strings"

	"example.com/payonce/internal/avrocodec"
)

// RegistryConfig says where the Schema Registry is and how to sign in.
type RegistryConfig struct {
	URL      string `name:"registry" placeholder:"URL" help:"Schema Registry, such as http://127.0.0.1:8081."`
	Username string `name:"registry-username" help:"User name or API key for the Schema Registry."`
	Password string `name:"registry-password" secret:"" help:"Password or API secret for the Schema Registry."`
}

// Registry is a client of a Confluent-compatible Schema Registry. Its errors
// are one line long and hold no credentials.
type Registry struct {
	*avrocodec.RegistryClient
}

// NewRegistry checks cfg and returns a client. It makes no request.
func NewRegistry(cfg RegistryConfig) (*Registry, error) {
	// Neither the URL nor the parser's error is quoted: both may hold a password.
	// One with a slash in it parses as a port and a path, hence the look for "@".
	u, err := url.Parse(strings.TrimSpace(cfg.URL))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" ||
		u.RawQuery != "" || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, errors.New("set --registry to the Schema Registry's URL, such as http://127.0.0.1:8081")
	}
	if cfg.Username == "" {
		cfg.Username = u.User.Username()
	}
	if cfg.Password == "" {
		cfg.Password, _ = u.User.Password()
	}
	if cfg.Username == "" && cfg.Password != "" {
		return nil, errors.New("--registry-password needs --registry-username")
	}
	u.User = nil

	client, err := avrocodec.NewRegistryClient(u.String(), cfg.Username, cfg.Password)
	if err != nil {
		return nil, err
	}
	return &Registry{client}, nil
}

// subjectOf returns the subject for a topic whose values are E.
func subjectOf[E Event](r *Registry, topic string) *avrocodec.Subject {
	return avrocodec.NewSubject(r.RegistryClient, topic, avrocodec.NewRecordType[E](Text[E]()))
}

package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// OAuth is the client credentials grant, by which an issuer gives the tokens for --kafka-sasl OAUTHBEARER.
type OAuth struct {
	TokenURL       string   `name:"kafka-oauth-token-url" placeholder:"URL" help:"The issuer's token endpoint. It must be https, or on this machine."`
	ClientID       string   `name:"kafka-oauth-client-id" placeholder:"ID" help:"Client id at the issuer."`
	ClientSecret   string   `name:"kafka-oauth-client-secret" secret:"" placeholder:"SECRET" help:"Client secret at the issuer."`
	Scopes         []string `name:"kafka-oauth-scopes" placeholder:"SCOPE" help:"Scopes to ask the issuer for."`
	Extensions     []string `name:"kafka-oauth-extensions" placeholder:"NAME=VALUE" help:"SASL extensions, such as Confluent Cloud's logicalCluster and identityPoolId."`
	CAFile         string   `name:"kafka-oauth-ca-file" placeholder:"FILE" help:"PEM certificates to trust for the issuer instead of the system's."`
	AllowPlaintext bool     `name:"kafka-oauth-allow-plaintext" help:"Send tokens to brokers on other machines without TLS, as inside a service mesh that encrypts for you."`
}

// assumedTokenLife is for an issuer that leaves out expires_in, as RFC 6749 allows.
const assumedTokenLife = time.Minute

// validExtension is Kafka's own rule, from RFC 7628.
var validExtension = regexp.MustCompile(`^([A-Za-z]+) *= *([!-~][ -~]*)$`)

// refusalCodes are those of RFC 6749. Nothing else in an issuer's refusal is shown, since it can repeat the secret.
var refusalCodes = []string{"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope"}

func (o OAuth) given() bool {
	return o.TokenURL+o.ClientID+o.ClientSecret+o.CAFile != "" || len(o.Scopes)+len(o.Extensions) > 0
}

func (o OAuth) check() error {
	u, err := url.Parse(strings.TrimSpace(o.TokenURL))
	switch {
	case o.TokenURL == "" || o.ClientID == "" || o.ClientSecret == "":
		return errors.New("--kafka-sasl OAUTHBEARER needs --kafka-oauth-token-url, --kafka-oauth-client-id and --kafka-oauth-client-secret")
	case err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http":
		return errors.New("--kafka-oauth-token-url must look like https://login.example.com/oauth2/token, without a password")
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		return errors.New("--kafka-oauth-token-url is plain http to another machine, so others could read the client secret: use https")
	}
	if _, err := o.extensions(); err != nil {
		return err
	}
	_, err = readCertificates("--kafka-oauth-ca-file", o.CAFile)
	return err
}

func (o OAuth) extensions() (map[string]string, error) {
	extensions := map[string]string{}
	for _, pair := range o.Extensions {
		match := validExtension.FindStringSubmatch(strings.TrimSpace(pair))
		if match == nil || match[1] == "auth" || extensions[match[1]] != "" {
			return nil, errors.New(`--kafka-oauth-extensions takes pairs such as logicalCluster=lkc-123,identityPoolId=pool-456: each name once, of letters only, and not "auth"`)
		}
		extensions[match[1]] = match[2]
	}
	return extensions, nil
}

func (o OAuth) tokens() *tokenCache {
	return sharedTokenCache(fmt.Sprintf("%#v", o), func(ctx context.Context) (Token, error) {
		fresh, err := o.fetch(ctx)
		if err != nil {
			return Token{}, fmt.Errorf("no token for Kafka from --kafka-oauth-token-url: %w", err)
		}
		return fresh, nil
	})
}

func (o OAuth) fetch(ctx context.Context) (Token, error) {
	roots, err := readCertificates("--kafka-oauth-ca-file", o.CAFile)
	if err != nil {
		return Token{}, err
	}
	client := &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			DisableKeepAlives: true, // the next request is minutes away
		},
		// A redirect could take the secret to another host, or to plain http.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	grant := clientcredentials.Config{
		TokenURL: strings.TrimSpace(o.TokenURL), ClientID: strings.TrimSpace(o.ClientID), ClientSecret: o.ClientSecret,
		Scopes: strings.Fields(strings.Join(o.Scopes, " ")),
	}
	answer, err := grant.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if slices.Contains(refusalCodes, refusal.ErrorCode) {
			return Token{}, fmt.Errorf("the issuer says %s: check --kafka-oauth-client-id, --kafka-oauth-client-secret and --kafka-oauth-scopes", refusal.ErrorCode)
		}
		return Token{}, fmt.Errorf("the issuer answered %d", refusal.Response.StatusCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return Token{}, fmt.Errorf("the issuer did not answer: %w", failure.Err)
	}
	if err != nil {
		return Token{}, errors.New("the issuer's answer is not a token")
	}
	if answer.Expiry.IsZero() {
		answer.Expiry = time.Now().Add(assumedTokenLife)
	}
	if !time.Now().Before(answer.Expiry) {
		return Token{}, errors.New("the issuer's token has already expired")
	}
	return Token{Value: answer.AccessToken, Expires: answer.Expiry}, nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost"
}

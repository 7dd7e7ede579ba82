package gateway

import (
	"bytes"
	"context"
	"errors"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

const (
	mediaType = "application/vnd.kafka.v2+json"

	// maxControlBytes bounds every body that holds no records.
	maxControlBytes = 64 << 10
	// kafkaPatience is how long a request waits for Kafka and the registry.
	kafkaPatience = 15 * time.Second
)

// format is how keys and values are written in JSON.
type format string

const (
	formatAvro   format = "avro"
	formatJSON   format = "json"
	formatBinary format = "binary"
)

func (f format) known() bool { return f == formatAvro || f == formatJSON || f == formatBinary }

func (f format) mediaType() string { return "application/vnd.kafka." + string(f) + ".v2+json" }

// formatOf returns the format that a media type names, or "".
func formatOf(header string) format {
	kind, _, _ := mime.ParseMediaType(header)
	kind, isKafka := strings.CutPrefix(kind, "application/vnd.kafka.")
	kind, isV2 := strings.CutSuffix(kind, ".v2+json")
	if !isKafka || !isV2 {
		return ""
	}
	return format(kind)
}

// handler answers a request itself, or returns why it did not.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Service) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), kafkaPatience+requestedWait(r))
		defer cancel()
		err := h(w, r.WithContext(ctx))
		if err == nil {
			return
		}
		failure := classify(err)
		s.metrics.errors.WithLabelValues(strconv.Itoa(failure.Code)).Inc()
		switch failure.status() {
		case http.StatusInternalServerError:
			if r.Context().Err() == nil {
				s.outageLog.Do(func() {
					s.log.WarnContext(ctx, "a gateway request failed", "route", r.Pattern, "error", failure.Message)
				})
			}
		case http.StatusTooManyRequests, http.StatusServiceUnavailable:
			w.Header().Set("Retry-After", "1")
		}
		body, _ := json.Marshal(failure)               // its text is clean
		_ = send(w, failure.status(), mediaType, body) // fails only when the caller has gone
	}
}

func noRoute(http.ResponseWriter, *http.Request) error {
	return refuse(codeNoRoute, "the gateway has no route with this method and path")
}

func reply(w http.ResponseWriter, answer any) error {
	body, err := json.Marshal(answer, jsontext.AllowInvalidUTF8(true))
	if err == nil {
		_ = send(w, http.StatusOK, mediaType, body) // fails only when the caller has gone
	}
	return err
}

func replyEmpty(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func send(w http.ResponseWriter, status int, contentType string, body []byte) error {
	body = append(text.SafeJSON(body), '\n')
	writeHeader(w, status, contentType, len(body))
	_, err := w.Write(body)
	return err
}

func writeHeader(w http.ResponseWriter, status int, contentType string, length int) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(length))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
}

// decodeBody reads a body that holds no records. An empty one leaves v as it is.
func decodeBody(w http.ResponseWriter, r *http.Request, v any) error {
	body, err := readBody(w, r, maxControlBytes)
	if err != nil || len(body) == 0 {
		return err
	}
	return decode(body, v)
}

func readBody(w http.ResponseWriter, r *http.Request, limit int) ([]byte, error) {
	if coding := r.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, refuse(codeMediaType, "send the body without a Content-Encoding")
	}
	body, err := httpserve.ReadBody(w, r, limit)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, refuse(codeTooLarge, "the body is over the limit of %d bytes (for records, --gateway-max-bytes sets it)", limit)
	}
	if err != nil {
		return nil, refuse(codeMalformed, "the body was cut off or came too slowly: send the request again")
	}
	return bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))), nil
}

// decode refuses unknown fields, since a misspelt one would be dropped in silence.
func decode(body []byte, v any, opts ...json.Options) error {
	err := json.Unmarshal(body, v, append(opts, json.RejectUnknownMembers(true))...)
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*refusal](err); ok {
		return known
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return refuse(codeMalformed, "bad JSON at byte %d: %v", syntax.ByteOffset, syntax.Err)
	}
	misfit, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok || misfit.JSONPointer == "":
		return refuse(codeInvalid, "expected a JSON object")
	case errors.Is(err, json.ErrUnknownName):
		return refuse(codeInvalid, "field %.100s is unknown", misfit.JSONPointer[1:])
	default:
		return refuse(codeInvalid, "field %.100s has the wrong type or is out of range", misfit.JSONPointer[1:])
	}
}

package avrocodec

import (
	"fmt"
	"io"
	"net/http"
	"strings"
)

var (
	errHugeSchema = fmt.Errorf("the schema is larger than %d MiB", maxSchemaBytes>>20)
	errHugeAnswer = fmt.Errorf("the answer is larger than %d MiB", maxAnswerBytes>>20)
)

// boundedTransport cuts answers off at maxAnswerBytes; the registry client
// would read any amount into memory.
type boundedTransport struct{}

func (boundedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body := &boundedBody{ReadCloser: resp.Body, tooLong: errHugeAnswer}
	if resp.StatusCode == http.StatusOK && strings.Contains(resp.Header.Get("Content-Type"), "json") {
		body.tooLong = errHugeSchema
	}
	resp.Body = body
	return resp, nil
}

type boundedBody struct {
	io.ReadCloser
	read    int
	tooLong error
}

func (b *boundedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.read += n; b.read > maxAnswerBytes {
		return n, b.tooLong
	}
	return n, err
}

package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Protocol tells the proxy where messages begin and end.
type Protocol int

const (
	// Stream takes whatever one read returns as a message, and the server's next message as its
	// answer. That fits HTTP/1.1 with small bodies, and anything that is only passed along.
	Stream Protocol = iota
	// Kafka reads whole frames and pairs answers with requests by correlation id.
	Kafka
)

// Witness is the Kafka client id that the proxy never disturbs, so that an observer's delays are
// the pipeline's and not its own.
const Witness = "witness"

const maxFrame = 64 << 20

// Request is one message from a client.
type Request struct {
	Route int    // which of the proxy's routes carries it
	Key   int16  // its Kafka API key; -1 in a Stream
	Bytes []byte // all of it

	correlation uint32
	clientID    []byte
}

// Contains reports whether text, such as a topic, a transactional id or a URL path, is in the request.
func (r Request) Contains(text string) bool { return bytes.Contains(r.Bytes, []byte(text)) }

// TransactionalID names the producer of a Produce or an EndTxn request. It is empty for any other.
func (r Request) TransactionalID() string {
	request := kmsg.RequestForKey(r.Key)
	if request == nil {
		return ""
	}
	request.SetVersion(int16(binary.BigEndian.Uint16(r.Bytes[6:])))
	body := r.Bytes[14+len(r.clientID):]
	if request.IsFlexible() {
		body = body[1:] // the header's tagged fields, of which no client sends any
	}
	if request.ReadFrom(body) != nil {
		return ""
	}
	switch request := request.(type) {
	case *kmsg.EndTxnRequest:
		return request.TransactionalID
	case *kmsg.ProduceRequest:
		if request.TransactionID != nil {
			return *request.TransactionID
		}
	}
	return ""
}

func (p Protocol) read(r *bufio.Reader) ([]byte, error) {
	if p == Stream {
		if _, err := r.Peek(1); err != nil {
			return nil, err
		}
		return readFull(r, r.Buffered())
	}
	header, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size < 4 || size > maxFrame {
		return nil, fmt.Errorf("a Kafka frame of %d bytes", size)
	}
	return readFull(r, 4+int(size))
}

func readFull(r io.Reader, n int) ([]byte, error) {
	message := make([]byte, n)
	_, err := io.ReadFull(r, message)
	return message, err
}

// request reads a Kafka request's header: size (4), API key (2), version (2), correlation id (4), client id (2 + n).
func (p Protocol) request(message []byte) Request {
	r := Request{Key: -1, Bytes: message}
	if p == Stream || len(message) < 14 {
		return r
	}
	r.Key = int16(binary.BigEndian.Uint16(message[4:]))
	r.correlation = binary.BigEndian.Uint32(message[8:])
	if end := 14 + int(binary.BigEndian.Uint16(message[12:])); end <= len(message) {
		r.clientID = message[14:end]
	}
	return r
}

func (p Protocol) correlationOfAnswer(message []byte) uint32 {
	if p == Stream {
		return 0
	}
	return binary.BigEndian.Uint32(message[4:])
}

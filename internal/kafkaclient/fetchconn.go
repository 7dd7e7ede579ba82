package kafkaclient

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka limits a fetch by its compressed size, and a batch of 29 KB can unpack to 600 MB. franz-go
// and sarama both unpack a whole response at once. Each can refuse a large batch, but the partition
// then stops, or the good records in that batch are skipped with it.
//
// So the bound is applied below both libraries, on the connection. A broker may always return fewer
// records than it has, and a client then asks for the rest. fetchConn uses that: it hands the client
// the beginning of each fetch response, already unpacked. Transactions, offsets and retries remain
// the library's business.

// maxResponseBytes is the most that either library reads. Anything larger is left for it to refuse.
const maxResponseBytes = 100 << 20

// BoundFetches wraps dial, so that each fetch response unpacks to about budget bytes.
func BoundFetches(dial DialFunc, budget int) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &fetchConn{Conn: conn, in: bufio.NewReader(conn), fetches: map[int32]*kmsg.FetchRequest{}, trimmer: newTrimmer(budget)}, nil
	}
}

// fetchConn is a connection to a broker that trims fetch responses, and passes all else through.
type fetchConn struct {
	net.Conn

	mu      sync.Mutex
	fetches map[int32]*kmsg.FetchRequest // not yet answered, by correlation id

	// The rest belongs to the goroutine that reads.
	in      *bufio.Reader
	trimmer *trimmer
	passing int    // bytes left of a response that passes through
	trimmed []byte // what is left of a fetch response
}

// Write notes each fetch request. Both libraries write a request in one call.
func (c *fetchConn) Write(frame []byte) (int, error) {
	r := kbin.Reader{Src: frame}
	if size, key := r.Int32(), r.Int16(); int(size) == len(frame)-4 && key == kmsg.Fetch.Int16() {
		req := kmsg.NewPtrFetchRequest()
		req.Version = r.Int16()
		id := r.Int32()
		r.NullableString() // the client's id
		if req.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		if err := req.ReadFrom(r.Src); err != nil {
			return 0, fmt.Errorf("read our own fetch request: %w", err)
		}
		c.mu.Lock()
		c.fetches[id] = req
		c.mu.Unlock()
	}
	return c.Conn.Write(frame)
}

func (c *fetchConn) Read(p []byte) (int, error) {
	if c.passing == 0 && len(c.trimmed) == 0 {
		if err := c.nextResponse(); err != nil {
			return 0, err
		}
	}
	if c.passing > 0 {
		n, err := c.in.Read(p[:min(len(p), c.passing)])
		c.passing -= n
		return n, err
	}
	n := copy(p, c.trimmed)
	if c.trimmed = c.trimmed[n:]; len(c.trimmed) == 0 {
		c.trimmed = nil // an idle connection must not keep its last response
	}
	return n, nil
}

// nextResponse sets passing or trimmed. A response begins with its size and its correlation id.
func (c *fetchConn) nextResponse() error {
	head, err := c.in.Peek(4)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head)
	if size < 4 || size > maxResponseBytes {
		c.passing = 4 + int(min(size, maxResponseBytes))
		return nil
	}
	if head, err = c.in.Peek(8); err != nil {
		return err
	}
	id := int32(binary.BigEndian.Uint32(head[4:]))
	c.mu.Lock()
	req := c.fetches[id]
	delete(c.fetches, id)
	c.mu.Unlock()
	if req == nil {
		c.passing = 4 + int(size)
		return nil
	}

	frame := make([]byte, 4+size)
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return err
	}
	c.trimmed, err = c.trim(req, frame)
	return err
}

func (c *fetchConn) trim(req *kmsg.FetchRequest, frame []byte) ([]byte, error) {
	body, resp := kbin.Reader{Src: frame[8:]}, kmsg.FetchResponse{Version: req.Version}
	if resp.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if err := resp.ReadFrom(body.Src); err != nil {
		return nil, fmt.Errorf("read a fetch response: %w", err)
	}
	changed, err := c.trimmer.trim(req, &resp)
	if err != nil || !changed {
		return frame, err
	}
	headerBytes := len(frame) - len(body.Src)
	frame = resp.AppendTo(frame[:headerBytes:headerBytes])
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame, nil
}

package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const endTxn = 26

func isEndTxn(r Request) bool { return r.Key == endTxn }

// start puts a proxy before a server that answers each frame with its correlation id, and reports the ids it has seen.
func start(t *testing.T) (p *Proxy, addr string, seen chan uint32) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	seen = make(chan uint32, 16)
	var server sync.WaitGroup
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			server.Go(func() {
				defer conn.Close()
				for reader := bufio.NewReader(conn); ; {
					frame, err := Kafka.read(reader)
					if err != nil {
						return
					}
					seen <- binary.BigEndian.Uint32(frame[8:])
					_, _ = conn.Write(append([]byte{0, 0, 0, 4}, frame[8:12]...))
				}
			})
		}
	})
	p = New(Kafka)
	addr, err = p.Listen(listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Close()
		_ = listener.Close()
		server.Wait()
	})
	return p, addr, seen
}

type client struct {
	t  *testing.T
	id string
	net.Conn
}

func dial(t *testing.T, addr, id string) client {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = conn.Close() })
	return client{t, id, conn}
}

func (c client) send(key, correlation byte) client {
	header := []byte{0, 0, 0, byte(10 + len(c.id)), 0, key, 0, 0, 0, 0, 0, correlation, 0, byte(len(c.id))}
	_, err := c.Write(append(header, c.id...))
	require.NoError(c.t, err)
	return c
}

func (c client) answer() error {
	_, err := io.ReadFull(c, make([]byte, 8))
	return err
}

func TestALostAnswerWasActedOn(t *testing.T) {
	p, addr, seen := start(t)
	trap := p.Trap(Answered, isEndTxn)
	c := dial(t, addr, "service")
	require.NoError(t, c.send(0, 1).answer(), "other requests pass")
	c.send(endTxn, 2)
	caught, err := trap.Wait(t.Context())
	require.NoError(t, err)
	require.Len(t, seen, 2)
	caught.Drop()
	require.Error(t, c.answer())
}

func TestALateRequestArrivesAfterItsClientMovedOn(t *testing.T) {
	p, addr, seen := start(t)
	trap := p.Trap(Sent, isEndTxn)
	c := dial(t, addr, "service").send(endTxn, 1)
	caught, err := trap.Wait(t.Context())
	require.NoError(t, err)
	require.NoError(t, dial(t, addr, "service").send(endTxn, 2).answer(), "a trap springs once")
	require.NoError(t, caught.DeliverLate(t.Context(), time.Millisecond))
	require.Error(t, c.answer())
	require.Equal(t, []uint32{2, 1}, []uint32{<-seen, <-seen})
}

func TestAReleasedRequestGoesOn(t *testing.T) {
	p, addr, seen := start(t)
	trap := p.Trap(Sent, isEndTxn)
	c := dial(t, addr, "service").send(endTxn, 1)
	caught, err := trap.Wait(t.Context())
	require.NoError(t, err)
	require.Empty(t, seen)
	caught.Release()
	require.NoError(t, c.answer())
}

func TestAnAbandonedTrapHoldsNothing(t *testing.T) {
	p, addr, _ := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := p.Trap(Sent, isEndTxn).Wait(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, dial(t, addr, "service").send(endTxn, 1).answer())
}

func TestCutSparesTheWitness(t *testing.T) {
	p, addr, _ := start(t)
	service, witness := dial(t, addr, "service"), dial(t, addr, Witness)
	require.NoError(t, service.send(0, 1).answer())
	require.NoError(t, witness.send(0, 2).answer())
	require.Equal(t, 1, p.Cut())
	require.Error(t, service.answer())
	require.NoError(t, witness.send(0, 3).answer())
}

func TestASilencedConnectionStaysOpenAndCarriesNothing(t *testing.T) {
	p, addr, seen := start(t)
	c := dial(t, addr, "service")
	require.NoError(t, c.send(0, 1).answer())
	n, end := p.Silence()
	defer end()
	require.Equal(t, 1, n)
	c.send(0, 2)
	require.NoError(t, dial(t, addr, "service").send(0, 3).answer(), "a new connection works")
	require.NoError(t, c.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	require.ErrorIs(t, c.answer(), os.ErrDeadlineExceeded)
	require.Equal(t, []uint32{1, 3}, []uint32{<-seen, <-seen})
}

func TestDelayAndRefusal(t *testing.T) {
	p, addr, _ := start(t)
	p.Delay(20 * time.Millisecond)
	began := time.Now()
	require.NoError(t, dial(t, addr, "service").send(0, 1).answer())
	require.GreaterOrEqual(t, time.Since(began), 40*time.Millisecond)
	p.Refuse(true)
	require.ErrorIs(t, dial(t, addr, "service").answer(), io.EOF)
}

package database_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

const holderVariable = "DATABASE_TEST_HOLD_LOCK_IN"

func TestMain(m *testing.M) {
	if address := os.Getenv(holderVariable); address != "" {
		fmt.Println(holdLock(address))
		return
	}
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	goleak.VerifyTestMain(m)
}

// holdLock is the life of a child process: it holds a lock until its input ends.
func holdLock(address string) error {
	db, err := database.Open(context.Background(), database.Config{URL: address})
	if err != nil {
		return err
	}
	return db.WithLock(context.Background(), "job", func(context.Context, *database.Session) error {
		fmt.Println("held")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
}

func startHolder(t *testing.T, address string) *os.Process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env = append(os.Environ(), holderVariable+"="+address)
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "held\n", line)
	return cmd.Process
}

func open(t testing.TB, address string) *database.DB {
	t.Helper()
	db, err := database.Open(t.Context(), database.Config{URL: address, Connections: 4})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

// openAccounts opens a database with a table that refuses negative balances.
func openAccounts(t testing.TB, address string) *database.DB {
	t.Helper()
	db := open(t, address)
	require.NoError(t, db.Exec(`CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint CHECK (balance >= 0))`).Error)
	return db
}

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	select {
	case value = <-ch:
	case <-ctx.Done():
		t.Fatal("nothing arrived")
	}
	return value
}

// cuttableLink returns another address for a PostgreSQL server. While cut is
// set, its connections stay open and carry nothing.
func cuttableLink(t *testing.T, address string) (linked string, cut *atomic.Bool) {
	t.Helper()
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, cut := parsed.Host, new(atomic.Bool)

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	closeAtEnd := func(c io.Closer) { context.AfterFunc(t.Context(), func() { _ = c.Close() }) }
	carry := func(to, from net.Conn) {
		closeAtEnd(from)
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			if !cut.Load() {
				_, _ = to.Write(buffer[:n])
			}
			if err != nil {
				if !cut.Load() {
					_ = to.Close()
				}
				return
			}
		}
	}
	closeAtEnd(listener)
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() { carry(near, far) })
			running.Go(func() { carry(far, near) })
		}
	})
	parsed.Host = listener.Addr().String()
	return parsed.String(), cut
}

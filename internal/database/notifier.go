package database

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/jackc/pgx/v5"

	"example.com/payonce/internal/backoff"
)

// signalEvery is the least time between two signals to another process.
const signalEvery = 10 * time.Millisecond

// A Notifier wakes the one listener of its name, in any process that uses the
// database. Signals merge and can be lost, so a listener also polls, slowly.
type Notifier struct {
	db       *DB
	name     string
	received chan struct{}

	mu        sync.Mutex
	listening bool // Send need not leave the process
	pending   bool // a Send has not been passed on yet
	sending   bool // forward is running
}

// NewNotifier returns the Notifier called name.
func (db *DB) NewNotifier(name string) *Notifier {
	return &Notifier{db: db, name: name, received: make(chan struct{}, 1)}
}

// Received delivers what is sent here and, while Listen runs, elsewhere.
func (n *Notifier) Received() <-chan struct{} { return n.received }

// Send never blocks. Call it after the commit: a NOTIFY inside a transaction
// would make all such transactions commit one at a time.
func (n *Notifier) Send() {
	n.deliver()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listening {
		return
	}
	n.pending = true
	if !n.sending {
		n.sending = true
		go n.forward()
	}
}

func (n *Notifier) deliver() { signal(n.received) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// forward passes signals to other processes, and ends when none is pending.
// It drops errors: the listener's poll makes up for a lost signal.
func (n *Notifier) forward() {
	for n.takePending() {
		if n.db.Postgres() {
			n.db.Exec("NOTIFY " + n.channel())
		} else if file, err := n.openFile(); err == nil {
			_, _ = file.WriteString("!")
			_ = file.Close()
		}
		time.Sleep(signalEvery)
	}
}

func (n *Notifier) takePending() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sending, n.pending = n.pending, false
	return n.sending
}

// Listen receives signals until ctx ends or it fails, and returns why. It
// delivers one as it starts, for those that it missed.
func (n *Notifier) Listen(ctx context.Context) error {
	n.setListening(true)
	defer n.setListening(false)
	listen := n.watchFile
	if n.db.Postgres() {
		listen = n.listenToChannel
	}
	return fmt.Errorf("listen for %s in %s: %w", n.name, n.db.where, oneLine{listen(ctx)})
}

func (n *Notifier) setListening(listening bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listening = listening
}

func (n *Notifier) channel() string { return "payonce_" + strconv.FormatInt(n.db.key(n.name), 16) }

func (n *Notifier) listenToChannel(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, n.db.postgresConfig(dedicatedSettings))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()

	for first := true; ; first = false {
		// Repeating LISTEN changes nothing, and serves as the heartbeat.
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := conn.Exec(call, "LISTEN "+n.channel())
		cancel()
		if err != nil {
			return err
		}
		if first {
			n.deliver()
		}
		if err := n.deliverUntilHeartbeat(ctx, conn); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (n *Notifier) deliverUntilHeartbeat(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, backoff.UntilTick(heartbeatEvery))
	defer cancel()
	for {
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return err
		}
		n.deliver()
	}
}

// openFile opens the file that stands in for a channel on SQLite.
func (n *Notifier) openFile() (*os.File, error) {
	return os.OpenFile(n.db.sidecar(n.name, ".signal"), os.O_WRONLY, 0)
}

func (n *Notifier) watchFile(ctx context.Context) error {
	path := n.db.sidecar(n.name, ".signal")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(path); err != nil {
		return err
	}
	for {
		n.deliver()
		select {
		case <-watcher.Events:
		case err := <-watcher.Errors:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

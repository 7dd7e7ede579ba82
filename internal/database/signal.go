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
)

// SignalEvery is the least time between two signals to another process. A
// listener that minds the delay polls for this long after each.
const SignalEvery = 100 * time.Millisecond

// A Signal wakes the one listener of its name, in any process that uses the
// database. Signals merge and can be lost, so a listener also polls, slowly.
type Signal struct {
	db       *DB
	name     string
	received chan struct{}

	mu        sync.Mutex
	listening bool // Send need not leave the process
	pending   bool // a Send has not been passed on yet
	sending   bool // forward is running
}

// NewSignal returns the signal called name.
func (db *DB) NewSignal(name string) *Signal {
	return &Signal{db: db, name: name, received: make(chan struct{}, 1)}
}

// Received delivers what is sent here and, while Listen runs, elsewhere.
func (s *Signal) Received() <-chan struct{} { return s.received }

// Send never blocks. Call it after the commit: a NOTIFY inside a transaction
// would make all such transactions commit one at a time.
func (s *Signal) Send() {
	s.deliver()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listening {
		return
	}
	s.pending = true
	if !s.sending {
		s.sending = true
		go s.forward()
	}
}

func (s *Signal) deliver() {
	select {
	case s.received <- struct{}{}:
	default:
	}
}

// forward passes signals to other processes, and ends when none is pending.
// It drops errors: the listener's poll makes up for a lost signal.
func (s *Signal) forward() {
	for s.takePending() {
		if s.db.Postgres() {
			s.db.Exec("NOTIFY " + s.channel())
		} else if file, err := s.openFile(); err == nil {
			_, _ = file.WriteString("!")
			_ = file.Close()
		}
		time.Sleep(SignalEvery)
	}
}

func (s *Signal) takePending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending, s.pending = s.pending, false
	return s.sending
}

// Listen receives signals until ctx ends or it fails, and returns why. It
// delivers one as it starts, for those that it missed.
func (s *Signal) Listen(ctx context.Context) error {
	s.setListening(true)
	defer s.setListening(false)
	listen := s.watchFile
	if s.db.Postgres() {
		listen = s.listenToChannel
	}
	return fmt.Errorf("listen for %s in %s: %w", s.name, s.db.where, oneLine{listen(ctx)})
}

func (s *Signal) setListening(listening bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listening = listening
}

func (s *Signal) channel() string { return "payonce_" + strconv.FormatInt(s.db.key(s.name), 16) }

func (s *Signal) listenToChannel(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, s.db.postgresConfig(dedicatedSettings))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()

	for first := true; ; first = false {
		// Repeating LISTEN changes nothing, and serves as the heartbeat.
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := conn.Exec(call, "LISTEN "+s.channel())
		cancel()
		if err != nil {
			return err
		}
		if first {
			s.deliver()
		}
		if err := s.deliverUntilHeartbeat(ctx, conn); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (s *Signal) deliverUntilHeartbeat(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatEvery)
	defer cancel()
	for {
		if _, err := conn.WaitForNotification(ctx); err != nil {
			return err
		}
		s.deliver()
	}
}

// openFile opens the file that stands in for a channel on SQLite.
func (s *Signal) openFile() (*os.File, error) {
	return os.OpenFile(s.db.sidecar(s.name, ".signal"), os.O_WRONLY, 0)
}

func (s *Signal) watchFile(ctx context.Context) error {
	path := s.db.sidecar(s.name, ".signal")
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
		s.deliver()
		select {
		case <-watcher.Events:
		case err := <-watcher.Errors:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

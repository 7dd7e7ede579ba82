package billing

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"example.com/payonce/internal/text"
)

const plainLineEvery = 5 * time.Second

// meter shows progress on one line of a terminal, and as an occasional line anywhere else.
type meter struct {
	out      io.Writer
	terminal bool
	lastLine time.Time
	width    int // of what the terminal's line shows
}

func newMeter(out io.Writer) *meter {
	file, ok := out.(*os.File)
	return &meter{out: out, terminal: ok && term.IsTerminal(int(file.Fd())), lastLine: time.Now()}
}

func (m *meter) show(done, total int, what string) {
	line := fmt.Sprintf("%d of %d rows %s (%d%%)", done, total, what, 100*done/max(total, 1))
	switch {
	case m.terminal:
		fmt.Fprintf(m.out, "\r%-*s", m.width, line)
		m.width = len(line)
	case time.Since(m.lastLine) >= plainLineEvery:
		fmt.Fprintln(m.out, line)
		m.lastLine = time.Now()
	}
}

func (m *meter) say(message string) {
	m.clear()
	fmt.Fprintln(m.out, text.Clean(message, 1000))
}

func (m *meter) clear() {
	if m.width > 0 {
		fmt.Fprintf(m.out, "\r%*s\r", m.width, "")
		m.width = 0
	}
}

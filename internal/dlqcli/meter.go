package dlqcli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const plainLineEvery = 5 * time.Second

// meter shows progress as a bar on a terminal, and as an occasional line anywhere else.
type meter struct {
	out      io.Writer
	bar      *progressbar.ProgressBar
	lastLine time.Time
	note     string
	lastNote time.Time
}

func newMeter(out io.Writer, total int64) *meter {
	m := &meter{out: out, lastLine: time.Now()}
	if file, ok := out.(*os.File); ok && total > 0 && term.IsTerminal(int(file.Fd())) {
		m.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(24))
	}
	return m
}

// show and clear ignore errors: the job does not depend on its progress being seen.
func (m *meter) show(j job) {
	if j.Note != "" && j.Note != m.note && time.Since(m.lastNote) >= plainLineEvery { // its figures can change at every poll
		m.clear()
		fmt.Fprintln(m.out, clean(j.Note))
		m.note, m.lastNote = j.Note, time.Now()
	}
	switch {
	case m.bar != nil:
		m.bar.Describe(j.progress())
		_ = m.bar.Set64(j.Done - j.Waiting + j.Skipped + j.Failed)
	case time.Since(m.lastLine) >= plainLineEvery:
		fmt.Fprintln(m.out, j.progress())
		m.lastLine = time.Now()
	}
}

func (m *meter) clear() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}

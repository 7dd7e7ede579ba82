package child

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"time"
)

// Await waits until the condition holds. It fails as soon as the process or the context ends.
func (p *Process) Await(ctx context.Context, condition func() bool) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		// In this order, what a process did just before it ended still counts.
		ended := p.CheckRunning()
		if condition() {
			return nil
		}
		if ended != nil {
			return ended
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A service logs its address, and the demo prints it.
var listening = regexp.MustCompile(`(?:msg=listening address=|Orders +http://)\S*:(\d+)[\s/]`)

// AwaitURL waits until a payonce process says where it listens, and returns its base URL.
func (p *Process) AwaitURL(ctx context.Context) (string, error) {
	var match []string
	err := p.Await(ctx, func() bool {
		match = listening.FindStringSubmatch(p.Output())
		return match != nil
	})
	if err != nil {
		return "", err
	}
	return "http://127.0.0.1:" + match[1], nil
}

// AwaitOK waits until a probe of the process, such as its /readyz, answers 200.
func (p *Process) AwaitOK(ctx context.Context, probeURL string) error {
	return p.Await(ctx, func() bool { return answersOK(ctx, probeURL) })
}

func answersOK(ctx context.Context, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // so that the connection is used again
	return response.StatusCode == http.StatusOK
}

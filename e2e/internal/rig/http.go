package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

var client = &http.Client{Timeout: testenv.Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 32}}

// Answer is an HTTP response, read to its end.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Try makes a request. Headers are written "Name: value", and a body is JSON unless they say otherwise.
func Try(method, url, body string, headers ...string) (Answer, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, response.Header, string(content)}, err
}

// Call is Try for a request that must be answered.
func Call(t testing.TB, method, url, body string, headers ...string) Answer {
	t.Helper()
	answer, err := Try(method, url, body, headers...)
	require.NoError(t, err)
	return answer
}

// Get reads a JSON resource that must be there.
func Get[T any](t testing.TB, url string) T {
	t.Helper()
	answer := Call(t, http.MethodGet, url, "")
	require.Equal(t, http.StatusOK, answer.Status, "GET %s: %s", url, answer.Body)
	return Decode[T](t, answer)
}

// Decode reads an answer's JSON.
func Decode[T any](t testing.TB, answer Answer) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(answer.Body), &value), answer.Body)
	return value
}

// List reads every page of a listing. Its URL has a query already.
func List[T any](t testing.TB, url string) (items []T) {
	t.Helper()
	for after := ""; ; {
		page := Get[struct {
			Items []T    `json:"items"`
			Next  string `json:"next"`
		}](t, url+after)
		if items = append(items, page.Items...); page.Next == "" {
			return items
		}
		after = "&after=" + page.Next
	}
}

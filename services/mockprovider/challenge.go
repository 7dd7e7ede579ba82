package mockprovider

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"

	"example.com/payonce/internal/httpserve"
)

// challengePath leads to the 3-D Secure page. The random id after it is the customer's only credential.
const challengePath = "/mock/authenticate/"

const challengePage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>3-D Secure test page</title>
<style>
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 30rem; margin: 4rem auto; padding: 0 1rem; color-scheme: light dark }
button { font: inherit; padding: .6rem 1rem; margin: 0 .5rem .5rem 0 }
</style>
<h1>3-D Secure test page</h1>
<p>A real bank would ask you to approve this payment. Here, you choose what happens.</p>
<form method="post">
<button name="outcome" value="pass">Pass authentication</button>
<button name="outcome" value="fail">Fail authentication</button>
</form>
</html>
`

// SetPublicURL replaces Config.PublicURL, for a caller that learns its address after New.
func (s *Service) SetPublicURL(address string) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.publicURL = strings.TrimRight(strings.TrimSpace(address), "/")
}

// mockURL is the address at which a request reached the mock, with any prefix that it is mounted under.
func mockURL(r *http.Request) string {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	return "http://" + r.Host + strings.TrimSuffix(path, r.URL.EscapedPath())
}

func (st *store) appendNextAction(b []byte, d detail) []byte {
	st.mu.Lock()
	defer st.mu.Unlock()
	b = appendString(append(b, `{"type":"redirect_to_url","redirect_to_url":{"url":`...), cmp.Or(st.publicURL, d.MockURL)+challengePath+d.id("auth_"))
	return append(appendMember(b, "return_url", d.ReturnURL), "}}"...)
}

// challenge finds a challenge that the customer can still answer. The caller holds st.mu.
func (st *store) challenge(id string) (*detail, *httpserve.Problem) {
	d := lookUp(st.details, id, "auth_")
	if d == nil {
		return nil, &httpserve.Problem{Status: http.StatusNotFound, Detail: "no authentication has this address"}
	}
	if now := st.intents[d.Intent].state; now.Status != requiresAction || !d.describes(now) {
		return nil, &httpserve.Problem{Status: http.StatusConflict, Detail: "this authentication has ended: the payment's status is " + statusNames[now.Status]}
	}
	return d, nil
}

func (s *Service) showChallenge(w http.ResponseWriter, r *http.Request) {
	s.store.mu.Lock()
	_, problem := s.store.challenge(r.PathValue("id"))
	s.store.mu.Unlock()
	if s.refuse(w, problem) {
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = io.WriteString(w, challengePage) // the customer may have gone
}

// answerChallenge completes the payment with no call from the shop, and sends the customer back there.
func (s *Service) answerChallenge(w http.ResponseWriter, r *http.Request) {
	form, _ := readForm(r) // one that cannot be read has no outcome
	choice := strings.ToLower(strings.TrimSpace(form.Get("outcome")))
	if choice != "pass" && choice != "fail" {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusBadRequest, Field: "outcome", Detail: "send the form outcome=pass or outcome=fail"})
		return
	}
	back, problem := s.store.authenticate(r.PathValue("id"), choice == "pass")
	if !s.refuse(w, problem) {
		w.Header().Set("Location", back)
		w.WriteHeader(http.StatusSeeOther)
	}
}

// authenticate ends a challenge. It returns the return_url with the parameters that Stripe adds.
func (st *store) authenticate(id string, passed bool) (string, *httpserve.Problem) {
	st.mu.Lock()
	defer st.mu.Unlock()
	d, problem := st.challenge(id)
	if problem != nil {
		return "", problem
	}
	in := st.intents[d.Intent]
	back, err := url.Parse(d.ReturnURL)
	if err != nil {
		return "", &httpserve.Problem{Status: http.StatusInternalServerError, Detail: "the journal holds a return_url that is no URL"}
	}
	st.update(in, in.state.authenticate(passed, in.manual()))

	added := url.Values{"payment_intent": {in.id("pi_")}, "payment_intent_client_secret": {in.id("pi_") + "_secret_mock"}, "redirect_status": {"failed"}}
	if passed {
		added.Set("redirect_status", "succeeded")
	}
	back.RawQuery = strings.TrimPrefix(back.RawQuery+"&"+added.Encode(), "&")
	return back.String(), nil
}

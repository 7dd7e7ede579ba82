package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// groupSpace keeps callers out of the pipeline's groups. No --topic-prefix can
// hold a colon, so it also keeps them out of other pipelines' groups.
const groupSpace = "gateway:"

const maxPatternBytes = 256

type instanceSettings struct {
	Name        string         `json:"name"`
	ID          string         `json:"id"` // the older word for name
	Format      string         `json:"format"`
	OffsetReset string         `json:"auto.offset.reset"`
	AutoCommit  jsontext.Value `json:"auto.commit.enable"` // clients send "false" and false alike

	// Accepted for clients that send them. A fetch has its own timeout and size.
	MinBytes jsontext.Value `json:"fetch.min.bytes"`
	Timeout  jsontext.Value `json:"consumer.request.timeout.ms"`
}

func (given instanceSettings) consumer() (c consumer, err error) {
	word := func(s, fallback string) string { return cmp.Or(strings.ToLower(strings.TrimSpace(s)), fallback) }
	if c.format = format(word(given.Format, "binary")); !c.format.known() {
		return c, refuse(codeBadSettings, "format must be avro, json or binary")
	}
	switch word(given.OffsetReset, "latest") {
	case "earliest", "smallest":
		c.fromStart = true
	case "latest", "largest":
	default:
		return c, refuse(codeBadSettings, "auto.offset.reset must be earliest or latest")
	}
	switch setting := word(strings.Trim(string(given.AutoCommit), `"`), "true"); {
	case setting == "true", isNull(given.AutoCommit):
		c.autoCommit = true
	case setting != "false":
		return c, refuse(codeBadSettings, "auto.commit.enable must be true or false")
	}
	return c, nil
}

func (s *Service) createInstance(w http.ResponseWriter, r *http.Request) error {
	var given instanceSettings
	if err := decodeBody(w, r, &given); err != nil {
		return err
	}
	id := instanceID{r.PathValue("group"), cmp.Or(given.Name, given.ID, strings.ToLower(rand.Text()))}
	if !validName.MatchString(id.group) || !validName.MatchString(id.name) {
		return refuse(codeBadSettings, "the name of a group or an instance %s", nameRule)
	}
	c, err := given.consumer()
	if err != nil {
		return err
	}
	c.group = s.kafka.Name(groupSpace + id.group)
	if err := s.instances.add(id, c); err != nil {
		return err
	}
	return reply(w, struct {
		ID      string `json:"instance_id"`
		BaseURI string `json:"base_uri"`
	}{id.name, s.baseURL(r) + r.URL.Path + "/instances/" + id.name})
}

// baseURL is the gateway's address as the caller knows it.
func (s *Service) baseURL(r *http.Request) string {
	if s.cfg.PublicURL != "" {
		return strings.TrimRight(s.cfg.PublicURL, "/")
	}
	base := "http://" + r.Host
	// Only the request line still has the prefix that we are mounted under.
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil {
		base += strings.TrimSuffix(asked.Path, r.URL.Path)
	}
	return base
}

func instanceInPath(r *http.Request) instanceID {
	return instanceID{r.PathValue("group"), r.PathValue("instance")}
}

func (s *Service) deleteInstance(w http.ResponseWriter, r *http.Request) error {
	if err := s.instances.delete(instanceInPath(r), func(c *consumer) error { return s.autoCommit(r.Context(), c) }); err != nil {
		return err
	}
	return replyEmpty(w)
}

// instanceHandler has the consumer to itself.
type instanceHandler func(http.ResponseWriter, *http.Request, *consumer) error

func (s *Service) onInstance(h instanceHandler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return s.instances.use(r.Context(), instanceInPath(r), func(ctx context.Context, c *consumer) error {
			return h(w, r.WithContext(ctx), c)
		})
	}
}

type subscriptionRequest struct {
	Topics  []string `json:"topics"`
	Pattern string   `json:"topic_pattern"`
}

func (s *Service) subscribe(w http.ResponseWriter, r *http.Request, c *consumer) error {
	var given subscriptionRequest
	if err := decodeBody(w, r, &given); err != nil {
		return err
	}
	if c.assigned != nil {
		return refuse(codeIllegalState, "the instance has assigned partitions: DELETE its subscription first")
	}
	topics, err := s.chooseTopics(given.Topics, given.Pattern)
	if err != nil {
		return err
	}
	if !slices.Equal(topics, subscribed(c)) {
		if err := s.stopReading(r.Context(), c); err != nil {
			return err
		}
		if err := s.joinGroup(r.Context(), c, topics); err != nil {
			return err
		}
	}
	return replyEmpty(w)
}

func (s *Service) chooseTopics(names []string, pattern string) ([]*topic, error) {
	if (len(names) == 0) == (pattern == "") {
		return nil, refuse(codeIllegalState, "give either topics or topic_pattern")
	}
	if pattern != "" {
		var err error
		if names, err = s.matchTopics(pattern); err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	var topics []*topic
	for _, name := range slices.Compact(names) {
		t, err := s.readableTopic(name)
		if err != nil {
			return nil, err
		}
		topics = append(topics, t)
	}
	return topics, nil
}

func (s *Service) matchTopics(pattern string) (names []string, err error) {
	if len(pattern) > maxPatternBytes {
		return nil, refuse(codeInvalid, "topic_pattern is over the limit of %d bytes: list the topics", maxPatternBytes)
	}
	s.costly.Lock() // a repetition such as {1000} multiplies a pattern's size
	defer s.costly.Unlock()
	matcher, err := regexp.Compile("^(?:" + pattern + ")$")
	if err != nil {
		return nil, refuse(codeInvalid, "topic_pattern is not a regular expression")
	}
	for name, t := range s.topics {
		if t.readable && matcher.MatchString(name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, refuse(codeNoTopic, "topic_pattern matches no topic that can be read here")
	}
	return names, nil
}

func subscribed(c *consumer) []*topic {
	if c.member == nil {
		return nil
	}
	return slices.SortedFunc(maps.Values(c.member.topics), func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
}

func (s *Service) subscription(w http.ResponseWriter, _ *http.Request, c *consumer) error {
	var names []string
	for _, t := range subscribed(c) {
		names = append(names, t.name)
	}
	return reply(w, map[string]any{"topics": names})
}

func (s *Service) unsubscribe(w http.ResponseWriter, r *http.Request, c *consumer) error {
	if err := s.stopReading(r.Context(), c); err != nil {
		return err
	}
	return replyEmpty(w)
}

func (s *Service) stopReading(ctx context.Context, c *consumer) error {
	err := s.autoCommit(ctx, c)
	if err == nil {
		c.leave()
	}
	return err
}

func (s *Service) assign(w http.ResponseWriter, r *http.Request, c *consumer) error {
	given, err := s.readPositions(w, r, "partitions")
	if err != nil {
		return err
	}
	if c.member != nil {
		return refuse(codeIllegalState, "the instance has a subscription: DELETE it first")
	}
	if err := s.autoCommit(r.Context(), c); err != nil {
		return err
	}
	if err := s.takePartitions(r.Context(), c, slices.Collect(maps.Keys(given))); err != nil {
		return err
	}
	return replyEmpty(w)
}

func (s *Service) assignment(w http.ResponseWriter, _ *http.Request, c *consumer) error {
	owned := c.release()
	var list []position
	for p := range owned {
		list = append(list, p.position())
	}
	return reply(w, map[string]any{"partitions": sorted(list)})
}

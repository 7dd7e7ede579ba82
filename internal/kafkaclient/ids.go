package kafkaclient

import (
	"regexp"
	"slices"
	"strings"
)

// Committing is the Cluster for a Transactor that commits a group's positions in a topic. Both are
// full names, and the transactional id must be the group's name, with or without a randomEnding.
func (c Cluster) Committing(group, topic string) Cluster {
	c.groups = []string{group}
	if len(c.Topics) > 0 {
		c.Topics = append(slices.Clip(c.Topics), topic)
	}
	return c
}

// randomEnding ends the transactional ids that txkafka and the gateway make up.
var randomEnding = regexp.MustCompile(`(-[A-Z2-7]{12}|gateway-[A-Z2-7]{26}-\d+)$`)

// parseID returns a transactional id without its prefix, BootID and random ending.
func (c Cluster) parseID(id string) (name string, random bool) {
	full := strings.TrimPrefix(id, c.Prefix)
	if c.BootID != "" {
		full = strings.TrimSuffix(full, "-"+c.BootID)
	}
	name = randomEnding.ReplaceAllString(full, "")
	return name, name != full
}

// groupOf returns the group that a transactional id is named after, or "" if there is none.
func (c Cluster) groupOf(id string) string {
	name, _ := c.parseID(id)
	for _, group := range c.groups {
		if strings.TrimPrefix(group, c.Prefix) == name {
			return group
		}
	}
	return ""
}

// owns reports whether a transactional id is one of ours. The prefix alone does not say, since it may be empty.
func (c Cluster) owns(id string) bool {
	_, random := c.parseID(id)
	return strings.HasPrefix(id, c.Prefix) && (random || c.groupOf(id) != "")
}

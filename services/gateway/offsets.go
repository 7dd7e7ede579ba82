package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// position names a partition in a request or an answer, with an offset where one belongs.
type position struct {
	Topic     string  `json:"topic"`
	Partition *int32  `json:"partition"`
	Offset    *int64  `json:"offset,omitzero"`
	Metadata  *string `json:"metadata,omitzero"`
}

func (p partition) position() position { return position{Topic: p.topic.name, Partition: &p.number} }

func (p partition) at(offset int64) *position {
	return &position{Topic: p.topic.name, Partition: &p.number, Offset: &offset}
}

func sorted(list []position) []position {
	slices.SortFunc(list, func(a, b position) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(*a.Partition, *b.Partition))
	})
	return list
}

// readPositions reads a body that lists "partitions" or "offsets". It returns
// nil for a body without the list.
func (s *Service) readPositions(w http.ResponseWriter, r *http.Request, field string) (map[partition]position, error) {
	var body map[string][]position
	if err := decodeBody(w, r, &body); err != nil {
		return nil, err
	}
	list, listed := body[field]
	if delete(body, field); len(body) > 0 {
		return nil, refuse(codeInvalid, "the body takes only the field %s", field)
	}
	if !listed || list == nil {
		return nil, nil
	}
	given := map[partition]position{}
	for i, item := range list {
		t, err := s.readableTopic(item.Topic)
		if err != nil {
			return nil, err
		}
		if item.Partition == nil {
			return nil, refuse(codeInvalid, "%s[%d] needs a partition", field, i)
		}
		if field == "offsets" && (item.Offset == nil || *item.Offset < 0) {
			return nil, refuse(codeInvalid, "offsets[%d] needs an offset of 0 or more", i)
		}
		p := partition{t, *item.Partition}
		earlier, repeated := given[p]
		if !repeated {
			if _, err := s.partition(r.Context(), t, p.number); err != nil {
				return nil, err
			}
		}
		// Clients commit by listing every record of a fetch.
		if !repeated || field != "offsets" || *item.Offset > *earlier.Offset {
			given[p] = item
		}
	}
	return given, nil
}

func (s *Service) commitOffsets(w http.ResponseWriter, r *http.Request, c *consumer) error {
	given, err := s.readPositions(w, r, "offsets")
	if err != nil {
		return err
	}
	for _, last := range given {
		*last.Offset++ // callers name the last record done, and Kafka the next to do
	}
	if given == nil {
		err = s.commitCursors(r.Context(), c)
	} else if err = s.checkReachable(r.Context(), given); err == nil {
		err = s.commit(r.Context(), c, given)
	}
	if err != nil {
		return err
	}
	return reply(w, []position{})
}

// checkReachable refuses an offset past the end, which would skip records yet to come.
func (s *Service) checkReachable(ctx context.Context, next map[partition]position) error {
	limits := s.bounds(ctx)
	for p, at := range next {
		stored, err := limits(p)
		if err != nil {
			return err
		}
		if *at.Offset < 0 || *at.Offset > stored.end {
			return pastTheEnd(p, stored.end)
		}
	}
	return nil
}

// autoCommit runs when the caller comes back, and so has finished with what it was sent.
func (s *Service) autoCommit(ctx context.Context, c *consumer) error {
	if !c.autoCommit {
		return nil
	}
	return s.commitCursors(ctx, c)
}

func (s *Service) commitCursors(ctx context.Context, c *consumer) error {
	c.release()
	moved := map[partition]position{}
	for p, cur := range c.cursors {
		if cur.next != cur.committed {
			moved[p] = *p.at(cur.next)
		}
	}
	return s.commit(ctx, c, moved)
}

func (s *Service) commit(ctx context.Context, c *consumer, next map[partition]position) error {
	if len(next) == 0 {
		return nil
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = c.group
	if c.member != nil {
		req.MemberID, req.Generation = c.member.client.GroupMetadata()
	}
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for p, at := range next {
		item := kmsg.NewOffsetCommitRequestTopicPartition()
		item.Partition, item.Offset, item.Metadata = p.number, *at.Offset, at.Metadata
		byTopic[p.topic.fullName] = append(byTopic[p.topic.fullName], item)
	}
	for name, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: name, Partitions: partitions})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return fmt.Errorf("commit offsets: %w", err)
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("commit offsets: %w", err)
			}
		}
	}
	for p, at := range next {
		if cur := c.cursors[p]; cur != nil {
			cur.committed = *at.Offset
		}
	}
	return nil
}

func (s *Service) committed(ctx context.Context, c *consumer) (kadm.OffsetResponses, error) {
	offsets, err := s.admin.FetchOffsets(ctx, c.group)
	if err == nil {
		err = offsets.Error()
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	return offsets, nil
}

func (s *Service) committedOffsets(w http.ResponseWriter, r *http.Request, c *consumer) error {
	given, err := s.readPositions(w, r, "partitions")
	if err != nil {
		return err
	}
	committed, err := s.committed(r.Context(), c)
	if err != nil {
		return err
	}
	var list []position
	for p := range given {
		if found, ok := committed.Lookup(p.topic.fullName, p.number); ok && found.At >= 0 && found.Metadata != startMetadata {
			item := p.at(found.At)
			item.Metadata = &found.Metadata
			list = append(list, *item)
		}
	}
	return reply(w, map[string]any{"offsets": sorted(list)})
}

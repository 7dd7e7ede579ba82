package gateway

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/services/gateway/internal/avrojson"
)

// topic is one that the gateway serves.
type topic struct {
	name, fullName     string // without and with the cluster's prefix
	writable, readable bool
	subject            *avrojson.Subject
	watch              topicWatch
}

func allowedTopics(cfg Config, deps Deps) map[string]*topic {
	write, read := names(cfg.WriteTopics), names(cfg.ReadTopics)
	topics := map[string]*topic{}
	for _, name := range slices.Concat(write, read) {
		full := deps.Kafka.Name(name)
		topics[name] = &topic{
			name: name, fullName: full, subject: subjectFor(deps.Registry, name, full),
			writable: slices.Contains(write, name), readable: slices.Contains(read, name),
		}
	}
	return topics
}

// topic gives the same error for a topic that is not served as for one that does not exist.
func (s *Service) topic(name string) (*topic, error) {
	if t := s.topics[name]; t != nil {
		return t, nil
	}
	return nil, refuse(codeNoTopic, "topic %.128q is not served here: GET /topics lists those that are", name)
}

func (s *Service) readableTopic(name string) (*topic, error) {
	t, err := s.topic(name)
	if err == nil && !t.readable {
		return nil, refuse(codeForbidden, "topic %s cannot be read here: it is not in --gateway-read", name)
	}
	return t, err
}

type partitionInfo struct {
	Partition int32         `json:"partition"`
	Leader    int32         `json:"leader"`
	Replicas  []replicaInfo `json:"replicas"`
}

type replicaInfo struct {
	Broker int32 `json:"broker"`
	Leader bool  `json:"leader"`
	InSync bool  `json:"in_sync"`
}

// partitions is indexed by partition.
func (s *Service) partitions(ctx context.Context, t *topic) ([]partitionInfo, error) {
	details, err := s.admin.ListTopics(ctx, t.fullName)
	if err == nil {
		err = details.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("describe topic %s: %w", t.name, err)
	}
	var all []partitionInfo
	for _, p := range details[t.fullName].Partitions.Sorted() {
		info := partitionInfo{Partition: p.Partition, Leader: p.Leader}
		for _, broker := range p.Replicas {
			info.Replicas = append(info.Replicas, replicaInfo{broker, broker == p.Leader, slices.Contains(p.ISR, broker)})
		}
		all = append(all, info)
	}
	return all, nil
}

func (s *Service) partition(ctx context.Context, t *topic, number int32) (partitionInfo, error) {
	all, err := s.partitions(ctx, t)
	if err != nil {
		return partitionInfo{}, err
	}
	if number < 0 || int(number) >= len(all) {
		return partitionInfo{}, refuse(codeNoPartition, "topic %s has partitions 0 to %d, not %d", t.name, len(all)-1, number)
	}
	return all[number], nil
}

func (s *Service) partitionInPath(r *http.Request) (*topic, partitionInfo, error) {
	t, err := s.topic(r.PathValue("topic"))
	if err != nil {
		return nil, partitionInfo{}, err
	}
	number, err := strconv.ParseInt(r.PathValue("partition"), 10, 32)
	if err != nil {
		return nil, partitionInfo{}, refuse(codeNoPartition, "the partition in the path is not a number")
	}
	info, err := s.partition(r.Context(), t, int32(number))
	return t, info, err
}

// offsetRange is the offsets that a partition holds.
type offsetRange struct {
	start  int64
	stable int64 // where its first open transaction begins, or else its end
	end    int64
}

// bounds returns a function that tells a partition's offsetRange. It asks Kafka once for each topic.
func (s *Service) bounds(ctx context.Context) func(partition) (offsetRange, error) {
	starts, stables, ends := map[*topic]kadm.ListedOffsets{}, map[*topic]kadm.ListedOffsets{}, map[*topic]kadm.ListedOffsets{}
	return func(p partition) (_ offsetRange, err error) {
		t := p.topic
		if ends[t] == nil {
			starts[t], err = s.admin.ListStartOffsets(ctx, t.fullName)
			if err == nil {
				stables[t], err = s.admin.ListCommittedOffsets(ctx, t.fullName)
			}
			if err == nil {
				ends[t], err = s.admin.ListEndOffsets(ctx, t.fullName)
			}
			if err != nil {
				return offsetRange{}, fmt.Errorf("list the offsets of topic %s: %w", t.name, err)
			}
		}
		start, hasStart := starts[t].Lookup(t.fullName, p.number)
		stable, hasStable := stables[t].Lookup(t.fullName, p.number)
		end, hasEnd := ends[t].Lookup(t.fullName, p.number)
		if !hasStart || !hasStable || !hasEnd || cmp.Or(start.Err, stable.Err, end.Err) != nil {
			return offsetRange{}, refuse(codeRetriable, "%s has no leader at the moment: try again", p)
		}
		return offsetRange{start.Offset, stable.Offset, end.Offset}, nil
	}
}

func (s *Service) listTopics(w http.ResponseWriter, _ *http.Request) error {
	return reply(w, slices.Sorted(maps.Keys(s.topics)))
}

func (s *Service) describeTopic(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topic(r.PathValue("topic"))
	if err != nil {
		return err
	}
	partitions, err := s.partitions(r.Context(), t)
	if err != nil {
		return err
	}
	described, err := s.admin.DescribeTopicConfigs(r.Context(), t.fullName)
	if err != nil {
		return fmt.Errorf("read the settings of topic %s: %w", t.name, err)
	}
	configs := map[string]string{}
	for _, resource := range described {
		if resource.Err != nil {
			return fmt.Errorf("read the settings of topic %s: %w", t.name, resource.Err)
		}
		for _, config := range resource.Configs {
			configs[config.Key] = config.MaybeValue()
		}
	}
	return reply(w, map[string]any{"name": t.name, "configs": configs, "partitions": partitions})
}

func (s *Service) listPartitions(w http.ResponseWriter, r *http.Request) error {
	t, err := s.topic(r.PathValue("topic"))
	if err != nil {
		return err
	}
	partitions, err := s.partitions(r.Context(), t)
	if err != nil {
		return err
	}
	return reply(w, partitions)
}

func (s *Service) describePartition(w http.ResponseWriter, r *http.Request) error {
	_, info, err := s.partitionInPath(r)
	if err != nil {
		return err
	}
	return reply(w, info)
}

func (s *Service) partitionOffsets(w http.ResponseWriter, r *http.Request) error {
	t, info, err := s.partitionInPath(r)
	if err != nil {
		return err
	}
	stored, err := s.bounds(r.Context())(partition{t, info.Partition})
	if err != nil {
		return err
	}
	return reply(w, map[string]int64{"beginning_offset": stored.start, "end_offset": stored.end})
}

package kafkaclient

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// fetchBudget is the memory that the records of one fetch response may take, plus one record.
	fetchBudget = 4 << 20

	// A batch is unpacked from its start. Beyond cheapToReopen bytes, doing so for each fetch would
	// take quadratic time, so the batch stays open for the next one.
	cheapToReopen = 4 << 20
	// maxIdleFetches is how many responses an open batch is kept for, once its partition is no longer read.
	maxIdleFetches = 8
)

// Positions in a record batch. Everything from the attributes on is under the checksum.
const (
	batchLengthEnd    = 12
	batchMagicAt      = 16
	batchChecksumAt   = 17
	batchAttributesAt = 21
	batchHeaderSize   = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// errUnknownOffset makes the client start a new fetch session, whose first request names every offset.
var errUnknownOffset = errors.New("a fetch response has a partition that this connection did not ask for")

// fetchedPartition names its topic by name or by id, as the version of the request does.
type fetchedPartition struct {
	topic   string
	topicID [16]byte
	number  int32
}

// batchID tells a batch from any other, even after a log was cut short and written again.
type batchID struct {
	fetchedPartition
	firstOffset int64
	checksum    int32
}

// trimmer cuts the fetch responses of one connection down to a budget. It does no I/O.
type trimmer struct {
	budget int
	// Within a fetch session, a request names only the offsets that have changed.
	offsets map[fetchedPartition]int64
	turn    int

	// One large batch is open at a time, since each holds a decompressor. Other large ones wait for it.
	open        *batchReader
	idleFetches int
	waiting     map[batchID]bool
}

func newTrimmer(budget int) *trimmer {
	return &trimmer{budget: budget, offsets: map[fetchedPartition]int64{}, waiting: map[batchID]bool{}}
}

// trim shares the budget among the partitions that have records, and reports whether there were any.
func (t *trimmer) trim(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) (changed bool, err error) {
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			t.offsets[fetchedPartition{topic.Topic, topic.TopicID, p.Partition}] = p.FetchOffset
		}
	}
	if t.idleFetches++; t.open != nil && t.idleFetches > maxIdleFetches {
		t.open.close()
		t.open = nil
	}

	var partitions []fetchedPartition
	var batches []*[]byte
	for _, topic := range resp.Topics {
		for i, p := range topic.Partitions {
			if len(p.RecordBatches) > 0 {
				partitions = append(partitions, fetchedPartition{topic.Topic, topic.TopicID, p.Partition})
				batches = append(batches, &topic.Partitions[i].RecordBatches)
			}
		}
	}
	t.turn++ // each partition comes first in turn, or one with large records could starve the others
	left := t.budget
	for n := range partitions {
		i := (t.turn + n) % len(partitions)
		if _, asked := t.offsets[partitions[i]]; !asked {
			return false, errUnknownOffset
		}
		if t.open != nil && t.open.id.fetchedPartition == partitions[i] {
			t.idleFetches = 0
		}
		var used int
		*batches[i], used = t.trimPartition(partitions[i], *batches[i], left/(len(partitions)-n))
		left -= used
	}
	return len(partitions) > 0, nil
}

// trimPartition returns the records from the offset that was asked for, until they have used the budget.
func (t *trimmer) trimPartition(p fetchedPartition, in []byte, budget int) (out []byte, used int) {
	out = make([]byte, 0, max(min(len(in), budget), 0))
	from := t.offsets[p]
	for len(in) > 0 && used < budget {
		batch, ok := firstBatch(in)
		if !ok {
			// The client knows what to do about a batch that is cut off, damaged, or older than Kafka 0.11.
			if len(out) == 0 {
				out = in[:firstEntrySize(in)]
			}
			break
		}
		in = in[batchLengthEnd+batch.Length:]
		if batch.FirstOffset+int64(batch.LastOffsetDelta) < from {
			continue
		}
		r := t.reader(batchID{p, batch.FirstOffset, batch.CRC}, batch, from)
		if r == nil {
			break
		}
		var weight int
		out, weight = r.appendBatch(out, from, budget-used)
		used += weight
		t.putAway(r)
	}
	return out, used
}

// reader returns nil if the batch must wait for the open one.
func (t *trimmer) reader(id batchID, batch kmsg.RecordBatch, from int64) *batchReader {
	switch open := t.open; {
	case open == nil:
		clear(t.waiting)
	case open.id == id && open.next <= from:
		t.open = nil
		return open
	case open.id.fetchedPartition == id.fetchedPartition:
		t.open = nil
		open.close()
	case t.waiting[id]:
		return nil
	}
	return openBatch(id, batch)
}

func (t *trimmer) putAway(r *batchReader) {
	switch {
	case r.done() || r.unpacked < cheapToReopen:
		r.close()
	case t.open == nil:
		t.open, t.idleFetches = r, 0
	default:
		t.waiting[r.id] = true
		r.close()
	}
}

// firstEntrySize is the size of the first batch or old-style message, as far as it is there.
func firstEntrySize(in []byte) int {
	if len(in) < batchLengthEnd {
		return len(in)
	}
	return int(min(batchLengthEnd+int64(binary.BigEndian.Uint32(in[batchLengthEnd-4:])), int64(len(in))))
}

func firstBatch(in []byte) (batch kmsg.RecordBatch, ok bool) {
	in = in[:firstEntrySize(in)]
	ok = len(in) >= batchHeaderSize && in[batchMagicAt] == 2 && batch.ReadFrom(in) == nil &&
		int(batch.Length) == len(in)-batchLengthEnd && batch.LastOffsetDelta >= 0 &&
		uint32(batch.CRC) == crc32.Checksum(in[batchAttributesAt:], castagnoli)
	return batch, ok
}

// sealBatch writes the header into the room that was left for it before the records.
func sealBatch(encoded []byte, header kmsg.RecordBatch) {
	header.Length, header.Records = int32(len(encoded)-batchLengthEnd), nil
	header.AppendTo(encoded[:0])
	binary.BigEndian.PutUint32(encoded[batchChecksumAt:], crc32.Checksum(encoded[batchAttributesAt:], castagnoli))
}

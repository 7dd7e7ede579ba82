package txkafka

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strings"
)

// Records finish out of order, and Kafka keeps one offset per partition. So the
// committed offset is the lowest unfinished one, and the commit's metadata says
// which records above it are finished: all below a frontier, except those listed.
//
// The metadata is metadataPrefix, then in unpadded URL-safe base64 a sequence
// of unsigned varints: the committed offset itself, the distance to each further
// unfinished offset from the one before it, and last the distance to the frontier.
// It is empty when nothing above the committed offset is finished.
//
// That list holds about 3,000 offsets, which the records queued behind one key
// could fill. But a key's records finish in order, so its first unfinished one
// implies the rest. When the whole list does not fit, the metadata has byKeyPrefix
// and leaves the queued records out. The next owner finds them again by their keys.
const (
	metadataPrefix = "payonce/1:"
	byKeyPrefix    = "payonce/2:"
)

const (
	// maxMetadataBytes is the default of the broker's offset.metadata.max.bytes.
	maxMetadataBytes = 4096
	// maxGapBytes is what is left for the distances between unfinished offsets.
	maxGapBytes = (maxMetadataBytes-len(metadataPrefix))*3/4 - 2*binary.MaxVarintLen64
)

var metadataEncoding = base64.RawURLEncoding.Strict()

// progress knows which offsets of one partition are finished. It does no I/O.
type progress struct {
	next       int64   // every offset below has been offered, or does not exist
	frontier   int64   // every offset below is finished, unless it is in unfinished
	unfinished []int64 // ascending; those from next on are inherited and not yet offered
	gapBytes   int     // the encoded size of the distances within unfinished

	queued map[int64]bool // the unfinished ones that wait behind an earlier record of their key
	// restoring is set from resuming metadata with byKeyPrefix until next reaches the frontier.
	// Nothing may finish meanwhile, since not all that is unfinished is known yet.
	restoring bool
}

// resume starts from a commit. Metadata that is not ours, or that was written
// for another offset, means that nothing from the offset on is finished.
func resume(offset int64, metadata string) *progress {
	offset = max(offset, 0) // Kafka's -1 is "never committed"
	p := &progress{next: offset, frontier: offset, queued: map[int64]bool{}}
	if offsets, ok := parseMetadata(metadata); ok && offsets[0] == offset {
		for _, unfinished := range offsets[:len(offsets)-1] {
			p.push(unfinished)
		}
		p.frontier, p.restoring = offsets[len(offsets)-1], strings.HasPrefix(metadata, byKeyPrefix)
	}
	return p
}

// Finished tells, from a group's commit for one partition, which of its records the group will not be given again.
// It is for tools that look at a group from outside, since the committed offset alone is only the lowest unfinished one.
//
// While thousands of records wait behind one key, it reports all but the first of them as finished.
func Finished(offset int64, metadata string) func(recordOffset int64) bool {
	p := resume(offset, metadata)
	return func(recordOffset int64) bool {
		_, unfinished := slices.BinarySearch(p.unfinished, recordOffset)
		return recordOffset < p.frontier && !unfinished
	}
}

// hasRoom reports whether the offset can be offered without any later commit's
// metadata outgrowing the broker's limit. Finishing raises neither of the two sizes.
func (p *progress) hasRoom(offset int64) bool {
	if offset < p.frontier || len(p.unfinished) == 0 {
		return true
	}
	return p.gapBytes+varintLen(offset-p.unfinished[len(p.unfinished)-1]) <= maxGapBytes ||
		mostGapBytes(int64(len(p.unfinished)-len(p.queued)+1), offset-p.unfinished[0]) <= int64(maxGapBytes)
}

// mostGapBytes bounds the encoded size of n distances that add up to span, wherever the offsets come to lie.
// Each takes a byte, at most span/128 of them take a second one, and so on.
func mostGapBytes(n, span int64) int64 {
	size := n
	for span >>= 7; span > 0; span >>= 7 {
		size += min(n, span)
	}
	return size
}

// offer takes the partition's records in order, and reports whether this one
// needs handling; if so, finish must follow.
func (p *progress) offer(offset int64) bool {
	p.skipTo(offset)
	p.moveNext(offset + 1)
	if offset < p.frontier {
		_, unfinished := slices.BinarySearch(p.unfinished, offset)
		return unfinished
	}
	p.push(offset)
	return true
}

// offerQueued is offer for a record whose key has an earlier unfinished record. Such a record always
// needs handling. When its turn comes, promote must follow.
func (p *progress) offerQueued(offset int64) {
	if !p.offer(offset) {
		at, _ := slices.BinarySearch(p.unfinished, offset)
		p.insert(at, offset)
	}
	p.queued[offset] = true
}

func (p *progress) promote(offset int64) { delete(p.queued, offset) }

func (p *progress) moveNext(offset int64) {
	p.next = max(p.next, offset)
	p.restoring = p.restoring && p.next < p.frontier
}

// skipTo notes that no record remains to be offered below the offset. Inherited
// ones that compaction or retention removed would otherwise hold us for ever.
func (p *progress) skipTo(offset int64) {
	at, _ := slices.BinarySearch(p.unfinished, p.next)
	if p.restoring && at < len(p.unfinished) && p.unfinished[at] < offset {
		// Its key is gone with it, so any later record may be unfinished. A repeat is better than a loss.
		p.frontier = p.unfinished[at]
		for at < len(p.unfinished) {
			p.remove(at)
		}
	}
	for at < len(p.unfinished) && p.unfinished[at] < offset {
		p.remove(at)
	}
	p.moveNext(offset)
}

func (p *progress) finish(offset int64) {
	if at, found := slices.BinarySearch(p.unfinished, offset); found {
		p.remove(at)
		p.frontier = max(p.frontier, offset+1)
	}
}

// checkpoint is what to commit, so that resume continues from here.
func (p *progress) checkpoint() (offset int64, metadata string) {
	if len(p.unfinished) == 0 {
		return max(p.next, p.frontier), ""
	}
	offset = p.unfinished[0]
	if offset >= p.frontier {
		return offset, ""
	}
	if metadata = metadataPrefix + p.encode(nil); p.restoring || len(metadata) > maxMetadataBytes {
		metadata = byKeyPrefix + p.encode(p.queued)
	}
	return offset, metadata
}

func (p *progress) encode(without map[int64]bool) string {
	var encoded []byte
	var previous int64
	for _, unfinished := range p.unfinished {
		if unfinished >= p.frontier {
			break
		}
		if !without[unfinished] {
			encoded = binary.AppendUvarint(encoded, uint64(unfinished-previous))
			previous = unfinished
		}
	}
	encoded = binary.AppendUvarint(encoded, uint64(p.frontier-previous))
	return metadataEncoding.EncodeToString(encoded)
}

// lag counts the offsets that are admitted or still in the log, and not finished.
func (p *progress) lag(start, end int64) int64 {
	return max(end-max(start, p.next, p.frontier), 0) + int64(len(p.unfinished))
}

func (p *progress) push(offset int64) { p.insert(len(p.unfinished), offset) }

func (p *progress) insert(at int, offset int64) {
	p.gapBytes -= p.gapBefore(at)
	p.unfinished = slices.Insert(p.unfinished, at, offset)
	p.gapBytes += p.gapBefore(at) + p.gapBefore(at+1)
}

func (p *progress) remove(at int) {
	p.gapBytes -= p.gapBefore(at) + p.gapBefore(at+1)
	// Records mostly finish near the front, so close the hole from that side.
	copy(p.unfinished[1:at+1], p.unfinished[:at])
	p.unfinished = p.unfinished[1:]
	p.gapBytes += p.gapBefore(at)
}

func (p *progress) gapBefore(at int) int {
	if at == 0 || at >= len(p.unfinished) {
		return 0
	}
	return varintLen(p.unfinished[at] - p.unfinished[at-1])
}

func varintLen(n int64) int { return (bits.Len64(uint64(n)|1) + 6) / 7 }

// parseMetadata returns the unfinished offsets, followed by the frontier.
func parseMetadata(metadata string) (offsets []int64, ok bool) {
	body, ours := strings.CutPrefix(metadata, metadataPrefix)
	if !ours {
		body, ours = strings.CutPrefix(metadata, byKeyPrefix)
	}
	if !ours || len(metadata) > maxMetadataBytes {
		return nil, false
	}
	encoded, err := metadataEncoding.DecodeString(body)
	if err != nil {
		return nil, false
	}
	var offset int64
	for len(encoded) > 0 {
		distance, size := binary.Uvarint(encoded)
		if size <= 0 || distance > uint64(math.MaxInt64-offset) || distance == 0 && len(offsets) > 0 {
			return nil, false
		}
		offset += int64(distance)
		offsets = append(offsets, offset)
		encoded = encoded[size:]
	}
	return offsets, len(offsets) >= 2
}

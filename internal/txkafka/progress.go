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
const metadataPrefix = "payonce/1:"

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
}

// resume starts from a commit. Metadata that is not ours, or that was written
// for another offset, means that nothing from the offset on is finished.
func resume(offset int64, metadata string) *progress {
	offset = max(offset, 0) // Kafka's -1 is "never committed"
	p := &progress{next: offset, frontier: offset}
	if offsets, ok := parseMetadata(metadata); ok && offsets[0] == offset {
		for _, unfinished := range offsets[:len(offsets)-1] {
			p.push(unfinished)
		}
		p.frontier = offsets[len(offsets)-1]
	}
	return p
}

// hasRoom reports whether the offset can be offered without any later commit's
// metadata outgrowing the broker's limit. Finishing never makes it longer.
func (p *progress) hasRoom(offset int64) bool {
	if offset < p.frontier || len(p.unfinished) == 0 {
		return true
	}
	return p.gapBytes+varintLen(offset-p.unfinished[len(p.unfinished)-1]) <= maxGapBytes
}

// offer takes the partition's records in order, and reports whether this one
// needs handling; if so, finish must follow.
func (p *progress) offer(offset int64) bool {
	p.skipTo(offset)
	p.next = offset + 1
	if offset < p.frontier {
		_, unfinished := slices.BinarySearch(p.unfinished, offset)
		return unfinished
	}
	p.push(offset)
	return true
}

// skipTo notes that no record remains to be offered below the offset. Inherited
// ones that compaction or retention removed would otherwise hold us for ever.
func (p *progress) skipTo(offset int64) {
	at, _ := slices.BinarySearch(p.unfinished, p.next)
	for at < len(p.unfinished) && p.unfinished[at] < offset {
		p.remove(at)
	}
	p.next = max(p.next, offset)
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

	var encoded []byte
	var previous int64
	for _, unfinished := range p.unfinished {
		if unfinished >= p.frontier {
			break
		}
		encoded = binary.AppendUvarint(encoded, uint64(unfinished-previous))
		previous = unfinished
	}
	encoded = binary.AppendUvarint(encoded, uint64(p.frontier-previous))
	return offset, metadataPrefix + metadataEncoding.EncodeToString(encoded)
}

// lag counts the offsets that are admitted or still in the log, and not finished.
func (p *progress) lag(start, end int64) int64 {
	return max(end-max(start, p.next, p.frontier), 0) + int64(len(p.unfinished))
}

func (p *progress) push(offset int64) {
	p.unfinished = append(p.unfinished, offset)
	p.gapBytes += p.gapBefore(len(p.unfinished) - 1)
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

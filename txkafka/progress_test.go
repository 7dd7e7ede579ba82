package txkafka

import (
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Whatever the order of finishing, committing and crashing, each record's
// finish is committed exactly once.
func TestProgressHandsEveryRecordOnUntilItsFinishIsCommitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []int64 // with gaps, as markers and aborted records leave
		offset := rapid.Int64Range(0, 1<<40).Draw(t, "first")
		for _, gap := range rapid.SliceOfN(rapid.SampledFrom([]int64{1, 1, 1, 2, 200, 1 << 20}), 1, 60).Draw(t, "gaps") {
			log = append(log, offset)
			offset += gap
		}

		position, metadata := int64(-1), ""
		p, read := resume(position, metadata), 0
		running, finished, committed := map[int64]bool{}, map[int64]bool{}, map[int64]bool{}

		fetch := func(t *rapid.T) {
			if read < len(log) {
				offset := log[read]
				read++
				require.Equal(t, !committed[offset], p.offer(offset), "offset %d", offset)
				if !committed[offset] {
					running[offset] = true
				}
			}
		}
		finish := func(offset int64) {
			p.finish(offset)
			delete(running, offset)
			finished[offset] = true
		}
		t.Repeat(map[string]func(*rapid.T){
			"fetch":      fetch,
			"fetch more": func(t *rapid.T) { fetch(t); fetch(t); fetch(t) },
			"pass a marker": func(*rapid.T) {
				if read > 0 && read < len(log) {
					p.skipTo(log[read])
				}
			},
			"finish": func(t *rapid.T) {
				if len(running) > 0 {
					finish(rapid.SampledFrom(slices.Sorted(maps.Keys(running))).Draw(t, "offset"))
				}
			},
			"commit": func(t *rapid.T) {
				before := position
				position, metadata = p.checkpoint()
				require.GreaterOrEqual(t, position, before)
				maps.Copy(committed, finished)
			},
			"crash": func(*rapid.T) {
				p = resume(position, metadata)
				read, _ = slices.BinarySearch(log, position)
				clear(running)
				clear(finished)
			},
			"": func(t *rapid.T) { require.Equal(t, gapBytes(p.unfinished), p.gapBytes) },
		})

		for read < len(log) {
			fetch(t)
		}
		for offset := range running {
			finish(offset)
		}
		maps.Copy(committed, finished)
		require.Len(t, committed, len(log))
		position, metadata = p.checkpoint()
		require.Equal(t, log[len(log)-1]+1, position)
		require.Empty(t, metadata)
	})
}

func gapBytes(offsets []int64) int {
	var encoded []byte
	for i := 1; i < len(offsets); i++ {
		encoded = binary.AppendUvarint(encoded, uint64(offsets[i]-offsets[i-1]))
	}
	return len(encoded)
}

func TestMetadataFitsTheBrokersLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gap := int64(1) << rapid.IntRange(0, 40).Draw(t, "gap")
		stuckEvery := rapid.IntRange(1, 5).Draw(t, "stuck every")
		p := resume(1<<61, "")
		offset := p.next
		for n := 0; p.hasRoom(offset); n, offset = n+1, offset+gap {
			p.offer(offset)
			if n%stuckEvery != 0 {
				p.finish(offset)
			}
		}
		p.finish(p.unfinished[len(p.unfinished)-1])

		position, metadata := p.checkpoint()
		require.LessOrEqual(t, len(metadata), maxMetadataBytes)
		require.Greater(t, len(metadata), maxMetadataBytes-64, "it stopped admitting too soon")
		require.Equal(t, p.unfinished, resume(position, metadata).unfinished)
	})
}

// Groups hold this format, so these bytes must mean the same for ever.
func TestMetadataOfVersion1(t *testing.T) {
	p := resume(300, "payonce/1:rAICAw")
	var handled []int64
	for offset := int64(300); offset < 307; offset++ {
		if p.offer(offset) {
			handled = append(handled, offset)
		}
	}
	require.Equal(t, []int64{300, 302, 305, 306}, handled)
	_, metadata := p.checkpoint()
	require.Equal(t, "payonce/1:rAICAw", metadata)
}

func TestForeignMetadataMeansNothingIsFinished(t *testing.T) {
	for _, metadata := range []string{"", "consumer-1-abc", "payonce/3:rAICAw", "payonce/1:", "payonce/1:!", "payonce/1:rAI", "payonce/1:rAIAAw", "payonce/1:rAICgA"} {
		require.Equal(t, resume(300, ""), resume(300, metadata), metadata)
	}
	require.Equal(t, resume(7, ""), resume(7, "payonce/1:rAICAw"), "an operator moved the offset and kept the metadata")
}

func TestARecordThatVanishedDoesNotHoldThePosition(t *testing.T) {
	p := resume(300, "payonce/1:rAICAw")
	require.False(t, p.offer(303))
	position, metadata := p.checkpoint()
	require.Equal(t, int64(305), position)
	require.Empty(t, metadata)
}

// However the keys are mixed and wherever the owner changes, a commit fits and tells the next owner exactly what is unfinished.
func TestQueuedRecordsAreFoundAgainByTheirKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfN(rapid.IntRange(0, 5), 1, 9).Draw(t, "keys, over and over")
		gap := rapid.SampledFrom([]int64{1 << 14, 1 << 30}).Draw(t, "gap") // wide ones fill the metadata sooner
		log := make([]int64, 2000)
		for i := range log {
			log[i] = int64(i) * gap
		}
		keyOf := func(offset int64) int { return keys[int(offset/gap)%len(keys)] }

		var position int64
		var metadata string
		finished := map[int64]bool{}
		for range 3 {
			p, queues := resume(position, metadata), map[int][]int64{}
			for _, offset := range log[(position+gap-1)/gap:] {
				require.True(t, p.hasRoom(offset))
				key := keyOf(offset)
				if len(queues[key]) > 0 {
					p.offerQueued(offset)
				} else if !p.offer(offset) {
					require.True(t, finished[offset])
					continue
				}
				require.False(t, finished[offset])
				queues[key] = append(queues[key], offset)
				if offset == log[1000] && p.restoring {
					_, again := p.checkpoint()
					require.Equal(t, metadata, again)
				}
			}
			require.False(t, p.restoring)
			for _, key := range slices.Sorted(maps.Keys(queues)) {
				queue := queues[key]
				for i := range min(rapid.SampledFrom([]int{0, 0, 1, 50, 2000}).Draw(t, "finish"), len(queue)) {
					p.finish(queue[i])
					if finished[queue[i]] = true; i+1 < len(queue) {
						p.promote(queue[i+1])
					}
				}
			}
			require.Equal(t, gapBytes(p.unfinished), p.gapBytes)
			position, metadata = p.checkpoint()
			require.LessOrEqual(t, len(metadata), maxMetadataBytes)
		}
	})
}

func TestWhenTheFirstRecordOfAKeyVanishedAllBehindItIsRepeated(t *testing.T) {
	p := resume(300, "payonce/2:rAICAw")
	require.True(t, p.offer(300))
	require.False(t, p.offer(301))
	require.True(t, p.offer(303), "it may have been queued behind 302")
	require.False(t, p.restoring)
	require.Equal(t, []int64{300, 303}, p.unfinished)
}

func FuzzCommitMetadata(f *testing.F) {
	f.Add(int64(300), "payonce/1:rAICAw")
	f.Add(int64(0), "payonce/1:AP__________fw")
	f.Add(int64(300), "payonce/2:rAICAw")
	f.Add(int64(-1), "")
	f.Fuzz(func(t *testing.T, offset int64, metadata string) {
		if offsets, ok := parseMetadata(metadata); ok && offset%2 == 0 {
			offset = offsets[0] // or the fuzzer would seldom get past the comparison
		}
		p := resume(offset, metadata)
		position, written := p.checkpoint()
		require.Equal(t, max(offset, 0), position)
		require.LessOrEqual(t, len(written), maxMetadataBytes)
		require.Equal(t, p, resume(position, written))
		require.Equal(t, gapBytes(p.unfinished), p.gapBytes)
	})
}

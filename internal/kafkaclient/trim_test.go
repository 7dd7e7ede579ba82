package kafkaclient

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// numbered encodes records whose keys are their offsets in the batch.
func numbered(n int, fill func(i int, r *kmsg.Record)) (encoded []byte) {
	for i := range n {
		record := kmsg.Record{OffsetDelta: int32(i), Key: []byte(strconv.Itoa(i))}
		fill(i, &record)
		body := record.AppendTo(nil)[1:]
		encoded = append(binary.AppendVarint(encoded, int64(len(body))), body...)
	}
	return encoded
}

func sized(size int) func(int, *kmsg.Record) {
	return func(_ int, r *kmsg.Record) { r.Value = make([]byte, size) }
}

func batchOf(first int64, n int, codec kgo.CompressionCodecType, packed []byte) []byte {
	encoded := append(make([]byte, batchHeaderSize), packed...)
	sealBatch(encoded, kmsg.RecordBatch{FirstOffset: first, Magic: 2, Attributes: int16(codec), LastOffsetDelta: int32(n - 1), NumRecords: int32(n)})
	return encoded
}

func packedBatch(t testing.TB, first int64, n int, codec kgo.CompressionCodec, fill func(int, *kmsg.Record)) []byte {
	compressor, err := kgo.DefaultCompressor(codec)
	require.NoError(t, err)
	packed, used := numbered(n, fill), kgo.CodecNone
	if compressor != nil {
		packed, used = compressor.Compress(new(bytes.Buffer), packed)
	}
	return batchOf(first, n, used, packed)
}

// readTrimmed fetches the partitions' logs to their ends through a trimmer, with franz-go's own parser as the client.
// The broker that it plays returns the whole log every time. It requires that no response is over the budget by more than a record.
func readTrimmed(t testing.TB, budget int, logs ...[]byte) (records [][]*kgo.Record, tr *trimmer) {
	tr, records = newTrimmer(budget), make([][]*kgo.Record, len(logs))
	offsets := make([]int64, len(logs))
	for idle := 0; idle < 2; idle++ {
		req := kmsg.FetchRequest{Topics: make([]kmsg.FetchRequestTopic, 1)}
		resp := kmsg.FetchResponse{Topics: make([]kmsg.FetchResponseTopic, 1)}
		for i, log := range logs {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(i), FetchOffset: offsets[i]})
			resp.Topics[0].Partitions = append(resp.Topics[0].Partitions, kmsg.FetchResponseTopicPartition{Partition: int32(i), RecordBatches: log})
		}
		_, err := tr.trim(&req, &resp)
		require.NoError(t, err)

		var weight, heaviest int
		for i := range logs {
			fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offsets[i]}, &resp.Topics[0].Partitions[i], nil, nil)
			require.NoError(t, fetched.Err)
			if next > offsets[i] {
				idle = 0
			}
			records[i], offsets[i] = append(records[i], fetched.Records...), next
			for _, r := range fetched.Records {
				if CheckReadable(r) == nil {
					w := len(r.Key) + len(r.Value) + recordWeight + len(r.Headers)*HeaderWeight
					weight, heaviest = weight+w, max(heaviest, w)
				}
			}
		}
		require.LessOrEqual(t, weight-heaviest, budget)
	}
	return records, tr
}

func requireWhole(t *testing.T, records []*kgo.Record, n, perBatch, size int) {
	t.Helper()
	require.Len(t, records, n)
	for i, r := range records {
		if r.Offset != int64(i) || string(r.Key) != strconv.Itoa(i%perBatch) || len(r.Value) != size {
			t.Fatalf("record %d has offset %d, key %q and %d bytes", i, r.Offset, r.Key, len(r.Value))
		}
	}
}

func TestALargeBatchComesWholeInResponsesWithinTheBudget(t *testing.T) {
	const n, size = 40, 200 << 10
	plain := numbered(n, sized(size))
	zstdWith := func(options ...zstd.EOption) []byte {
		encoder, err := zstd.NewWriter(nil, options...)
		require.NoError(t, err)
		return encoder.EncodeAll(slices.Concat(plain, plain), nil) // what follows the last record is never read
	}
	wideWindow := zstdWith(zstd.WithSingleSegment(false), zstd.WithWindowSize(1<<20))
	wideWindow[5] = (30 - 10) << 3

	for name, batch := range map[string][]byte{
		"none":                     packedBatch(t, 0, n, kgo.NoCompression(), sized(size)),
		"gzip":                     packedBatch(t, 0, n, kgo.GzipCompression(), sized(size)),
		"snappy":                   packedBatch(t, 0, n, kgo.SnappyCompression(), sized(size)),
		"snappy from Java":         batchOf(0, n, kgo.CodecSnappy, xerial.Encode(nil, plain)),
		"lz4":                      packedBatch(t, 0, n, kgo.Lz4Compression(), sized(size)),
		"zstd":                     packedBatch(t, 0, n, kgo.ZstdCompression(), sized(size)),
		"zstd with a 1 GiB window": batchOf(0, n, kgo.CodecZstd, wideWindow),
		"zstd in one segment":      batchOf(0, n, kgo.CodecZstd, zstdWith(zstd.WithSingleSegment(true), zstd.WithWindowSize(1<<20))),
	} {
		t.Run(name, func(t *testing.T) {
			records, _ := readTrimmed(t, 1<<20, batch)
			requireWhole(t, records[0], n, n, size)
		})
	}
}

func TestBatchesAndPartitionsShareOneBudget(t *testing.T) {
	var modest []byte
	for i := range 20 {
		modest = append(modest, packedBatch(t, int64(2*i), 2, kgo.ZstdCompression(), sized(100<<10))...)
	}
	large := packedBatch(t, 0, 20, kgo.ZstdCompression(), sized(500<<10))
	records, tr := readTrimmed(t, 1<<20, modest, large, large, large, packedBatch(t, 0, 20_000, kgo.ZstdCompression(), sized(0)))

	requireWhole(t, records[0], 40, 2, 100<<10)
	for _, partition := range records[1:4] {
		requireWhole(t, partition, 20, 20, 500<<10)
	}
	requireWhole(t, records[4], 20_000, 20_000, 0)
	require.Nil(t, tr.open)
}

func TestWhatCannotBeHeldBecomesAPlaceholderInItsPlace(t *testing.T) {
	log := packedBatch(t, 0, 4, kgo.ZstdCompression(), func(i int, r *kmsg.Record) {
		switch i {
		case 0:
			r.Value = make([]byte, MaxReadBytes)
		case 1:
			r.Headers = make([]kmsg.Header, MaxReadHeaders)
		case 2:
			r.Headers = make([]kmsg.Header, MaxReadHeaders+1)
		}
	})
	log = append(log, batchOf(4, 3, kgo.CodecGzip, []byte("this is not gzip"))...)
	log = append(log, packedBatch(t, 7, 1, kgo.NoCompression(), sized(1))...)

	records, _ := readTrimmed(t, 1<<20, log)
	var got []string
	for _, r := range records[0] {
		got = append(got, fmt.Sprintf("%d %s %v", r.Offset, r.Key, CheckReadable(r)))
	}
	require.Equal(t, []string{
		"0 0 not read: the record at offset 0 of partition 0 has 4259850 bytes, and the limit is 4259840",
		"1 1 <nil>",
		"2 2 not read: the record at offset 2 of partition 0 has 10001 headers, and the limit is 10000",
		"3 3 <nil>",
		"6  not read: the record at offset 6 of partition 0 ends a batch that cannot be unpacked from offset 4 on (gzip: invalid header)",
		"7 0 <nil>",
	}, got)
}

func TestADamagedBatchIsLeftForTheClientToRefuse(t *testing.T) {
	batch := packedBatch(t, 0, 1, kgo.NoCompression(), sized(10))
	batch[len(batch)-2]++
	out, _ := newTrimmer(1<<20).trimPartition(fetchedPartition{}, batch, 1<<20)
	require.Equal(t, batch, out)
}

// Whatever a batch holds, its reader gets to its end, and sees what franz-go alone would have seen, unless it gets a placeholder.
func FuzzBatch(f *testing.F) {
	withHeader := func(i int, r *kmsg.Record) { r.Headers = []kmsg.Header{{Key: "k", Value: make([]byte, i)}} }
	for codec, compression := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		f.Add(uint8(codec), uint8(4), uint16(300), packedBatch(f, 0, 5, compression, withHeader)[batchHeaderSize:])
	}
	f.Add(uint8(kgo.CodecSnappy), uint8(1), uint16(0), xerial.Encode(nil, numbered(2, withHeader)))

	f.Fuzz(func(t *testing.T, codec, last uint8, budget uint16, packed []byte) {
		n := int(last) + 1
		log := append(batchOf(0, n, kgo.CompressionCodecType(codec&codecMask), packed), batchOf(int64(n), 1, kgo.CodecNone, numbered(1, sized(0)))...)
		read, _ := readTrimmed(t, int(budget)+1, log)
		records := read[0]
		require.Len(t, slices.CompactFunc(slices.Clone(records), func(a, b *kgo.Record) bool { return a.Offset == b.Offset }), len(records))
		require.GreaterOrEqual(t, len(records), 2, "a batch never vanishes")
		require.EqualValues(t, n-1, records[len(records)-2].Offset)
		require.EqualValues(t, n, records[len(records)-1].Offset)

		if slices.ContainsFunc(records, func(r *kgo.Record) bool { return CheckReadable(r) != nil }) {
			return
		}
		direct, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: log}, smallOnly{}, nil)
		if direct.Err == nil { // it also refuses damage behind the last record, which we never read
			for _, r := range direct.Records {
				r.Attrs = kgo.RecordAttrs{} // which name the codec
			}
			require.Equal(t, direct.Records, records)
		}
	})
}

// smallOnly keeps the fuzzer from making franz-go allocate gigabytes.
type smallOnly struct{}

func (smallOnly) Decompress(packed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	u := unpack(codec, packed)
	defer u.close()
	if _, err := u.Discard(1 << 20); !errors.Is(err, io.EOF) {
		return nil, errors.New("large or damaged")
	}
	return kgo.DefaultDecompressor().Decompress(packed, codec)
}

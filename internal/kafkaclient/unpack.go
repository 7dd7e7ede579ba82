package kafkaclient

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// The zstd window is how far back a stream may refer. Levels up to 19 stay within 8 MiB.
	zstdWindowLog = 23
	// maxSnappyBlock bounds what must be unpacked in one piece. Snappy shrinks data 22 times at
	// best, so any batch within Kafka's default limit fits.
	maxSnappyBlock = 24 << 20
)

// unpacker streams the records of a batch, whatever its codec. Its decoders are kept for the next batch.
type unpacker struct {
	*bufio.Reader
	packed bytes.Reader
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

var unpackers = sync.Pool{New: func() any { return &unpacker{Reader: bufio.NewReaderSize(nil, 32<<10)} }}

// unpack leaves any error to the first read.
func unpack(codec kgo.CompressionCodecType, packed []byte) *unpacker {
	u, _ := unpackers.Get().(*unpacker)
	stream, err := u.open(codec, packed)
	if err != nil {
		stream = failedReader{err}
	}
	u.Reset(stream)
	return u
}

func (u *unpacker) open(codec kgo.CompressionCodecType, packed []byte) (_ io.Reader, err error) {
	u.packed.Reset(packed)
	switch codec {
	case kgo.CodecNone:
		return &u.packed, nil
	case kgo.CodecGzip:
		return &u.gzip, u.gzip.Reset(&u.packed)
	case kgo.CodecSnappy:
		return newSnappyReader(packed), nil
	case kgo.CodecLz4:
		if u.lz4 == nil {
			u.lz4 = lz4.NewReader(nil)
		}
		u.lz4.Reset(&u.packed)
		return u.lz4, nil
	case kgo.CodecZstd:
		if u.zstd == nil {
			// With a concurrency of 1 the decoder starts no goroutine, and needs no Close.
			if u.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<zstdWindowLog)); err != nil {
				return nil, err
			}
		}
		u.packed.Reset(narrowWindow(packed))
		return u.zstd, u.zstd.Reset(&u.packed)
	default:
		return nil, fmt.Errorf("unknown compression codec %d", codec)
	}
}

func (u *unpacker) close() {
	u.packed.Reset(nil)
	u.Reset(nil)
	unpackers.Put(u)
}

// narrowWindow lowers the window that a zstd frame asks for. The highest levels ask for 128 MiB however
// small the batch is, and the decoder would allocate that. A frame that does refer further back than our
// window then fails to decode; it never decodes to something else.
func narrowWindow(frame []byte) []byte {
	const flagsAt, singleSegment = 4, 1 << 5 // RFC 8878, section 3.1.1.1
	var header zstd.Header
	if header.Decode(frame) != nil {
		return frame
	}
	window, rest := header.WindowSize, flagsAt+2
	if header.SingleSegment { // it has no window descriptor: its window is its whole content
		window, rest = header.FrameContentSize, flagsAt+1
	}
	if window <= 1<<zstdWindowLog {
		return frame
	}
	return append(append(frame[:flagsAt:flagsAt], frame[flagsAt]&^singleSegment, (zstdWindowLog-10)<<3), frame[rest:]...)
}

// snappyReader reads either one snappy block, or the series of blocks that Java producers write.
type snappyReader struct {
	blocks kbin.Reader
	framed bool
	block  bytes.Reader
}

func newSnappyReader(packed []byte) *snappyReader {
	const magic, headerSize = "\x82SNAPPY\x00", 16
	if len(packed) >= headerSize && string(packed[:len(magic)]) == magic {
		return &snappyReader{blocks: kbin.Reader{Src: packed[headerSize:]}, framed: true}
	}
	return &snappyReader{blocks: kbin.Reader{Src: packed}}
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for r.block.Len() == 0 && len(r.blocks.Src) > 0 {
		size := len(r.blocks.Src)
		if r.framed {
			size = int(r.blocks.Int32())
		}
		packed := r.blocks.Span(size)
		if size, err := s2.DecodedLen(packed); err != nil || size > maxSnappyBlock {
			return 0, errors.New("a snappy block is damaged or unpacks to more than 24 MiB")
		}
		block, err := s2.Decode(nil, packed)
		if err != nil {
			return 0, err
		}
		r.block.Reset(block)
	}
	return r.block.Read(p)
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

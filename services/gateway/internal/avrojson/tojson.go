package avrojson

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"example.com/payonce/internal/avrocodec"
)

// toJSON returns Avro bytes in Avro's JSON encoding.
func toJSON(schema *avrocodec.Schema, body []byte) ([]byte, error) {
	if err := schema.Validate(body); err != nil {
		return nil, avrocodec.Undecodable("%w", err)
	}
	p := printer{rest: body}
	if err := p.value(schema.Root); err != nil {
		return nil, avrocodec.Undecodable("%w", err)
	}
	return p.out, nil
}

// printer trusts every length, count and index: Validate has checked them.
type printer struct {
	rest, out []byte
	records   int // that are open
}

func (p *printer) value(schema *avrocodec.Type) error {
	if len(p.out) > avrocodec.MaxConvertedBytes {
		return avrocodec.ErrTooLarge
	}
	switch schema.Kind {
	case avrocodec.KindRecord:
		p.out = append(p.out, '{')
		p.records++
		defer func() { p.records-- }()
		for _, f := range schema.Fields {
			if err := p.member(f.Name, f.Type); err != nil {
				return avrocodec.InField(f.Name, p.records, err)
			}
		}
		p.out = append(p.out, '}')
		return nil
	case avrocodec.KindUnion:
		branch := schema.Branches[p.long()]
		if branch.Kind == avrocodec.KindNull {
			return p.primitive(avrocodec.KindNull)
		}
		p.out = append(p.out, '{')
		err := p.member(branch.String(), branch)
		p.out = append(p.out, '}')
		return err
	case avrocodec.KindEnum:
		return p.text(schema.Symbols[p.long()])
	case avrocodec.KindArray:
		return p.blocks('[', ']', func() error {
			p.separate()
			return p.value(schema.Items)
		})
	case avrocodec.KindMap:
		return p.blocks('{', '}', func() error { return p.member(string(p.take(p.long())), schema.Items) })
	case avrocodec.KindFixed:
		return p.text(latin1(p.take(schema.Size)))
	default:
		return p.primitive(schema.Kind)
	}
}

func (p *printer) primitive(k avrocodec.Kind) error {
	switch k {
	case avrocodec.KindBoolean:
		p.out = strconv.AppendBool(p.out, p.take(1)[0] == 1)
	case avrocodec.KindInt, avrocodec.KindLong:
		p.out = strconv.AppendInt(p.out, p.long(), 10)
	case avrocodec.KindFloat:
		return p.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(p.take(4)))), 32)
	case avrocodec.KindDouble:
		return p.float(math.Float64frombits(binary.LittleEndian.Uint64(p.take(8))), 64)
	case avrocodec.KindString:
		return p.text(string(p.take(p.long())))
	case avrocodec.KindBytes:
		return p.text(latin1(p.take(p.long())))
	default:
		p.out = append(p.out, "null"...)
	}
	return nil
}

func (p *printer) float(f float64, bits int) error {
	switch {
	case math.IsNaN(f):
		return p.text("NaN")
	case math.IsInf(f, 1):
		return p.text("Infinity")
	case math.IsInf(f, -1):
		return p.text("-Infinity")
	}
	p.out = strconv.AppendFloat(p.out, f, 'g', -1, bits)
	return nil
}

func (p *printer) blocks(opening, closing byte, item func() error) error {
	p.out = append(p.out, opening)
	for count := p.long(); count != 0; count = p.long() {
		if count < 0 {
			p.long() // the block's size
		}
		for range max(count, -count) {
			if err := item(); err != nil {
				return err
			}
		}
	}
	p.out = append(p.out, closing)
	return nil
}

func (p *printer) member(name string, schema *avrocodec.Type) error {
	p.separate()
	if err := p.text(name); err != nil {
		return err
	}
	p.out = append(p.out, ':')
	return p.value(schema)
}

// separate writes a comma, unless an object or array has only just begun.
func (p *printer) separate() {
	if last := p.out[len(p.out)-1]; last != '{' && last != '[' {
		p.out = append(p.out, ',')
	}
}

func (p *printer) text(s string) (err error) {
	if p.out, err = jsontext.AppendQuote(p.out, s); err != nil {
		return errors.New("a string is not valid UTF-8")
	}
	return nil
}

func (p *printer) long() int64 {
	n, width := binary.Varint(p.rest)
	p.rest = p.rest[width:]
	return n
}

func (p *printer) take(length int64) []byte {
	taken := p.rest[:length]
	p.rest = p.rest[length:]
	return taken
}

// latin1 writes bytes as Avro's JSON does: one character for each.
func latin1(data []byte) string {
	text := make([]byte, 0, len(data))
	for _, b := range data {
		text = utf8.AppendRune(text, rune(b))
	}
	return string(text)
}

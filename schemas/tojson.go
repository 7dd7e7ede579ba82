package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxConvertedBytes bounds one converted value. Field names and defaults can
// make it far larger than what it came from.
const maxConvertedBytes = 8 << 20

var errTooLarge = fmt.Errorf("the value takes more than %d MiB once converted", maxConvertedBytes>>20)

// toJSON returns Avro bytes in Avro's JSON encoding.
func (s *Schema) toJSON(body []byte) ([]byte, error) {
	if err := guard(s.root, body); err != nil {
		return nil, undecodable("%w", err)
	}
	p := printer{rest: body}
	if err := p.value(s.root); err != nil {
		return nil, undecodable("%w", err)
	}
	return p.out, nil
}

// printer trusts every length, count and index: guard has checked them.
type printer struct {
	rest, out []byte
	records   int // that are open
}

func (p *printer) value(schema *avroType) error {
	if len(p.out) > maxConvertedBytes {
		return errTooLarge
	}
	switch schema.kind {
	case kindRecord:
		p.out = append(p.out, '{')
		p.records++
		defer func() { p.records-- }()
		for _, f := range schema.fields {
			if err := p.member(f.name, f.of); err != nil {
				return inField(f.name, p.records, err)
			}
		}
		p.out = append(p.out, '}')
		return nil
	case kindUnion:
		branch := schema.branches[p.long()]
		if branch.kind == kindNull {
			return p.primitive(kindNull)
		}
		p.out = append(p.out, '{')
		err := p.member(branch.String(), branch)
		p.out = append(p.out, '}')
		return err
	case kindEnum:
		return p.text(schema.symbols[p.long()])
	case kindArray:
		return p.blocks('[', ']', func() error {
			p.separate()
			return p.value(schema.items)
		})
	case kindMap:
		return p.blocks('{', '}', func() error { return p.member(string(p.take(p.long())), schema.items) })
	case kindFixed:
		return p.text(latin1(p.take(schema.size)))
	default:
		return p.primitive(schema.kind)
	}
}

func (p *printer) primitive(k kind) error {
	switch k {
	case kindBoolean:
		p.out = strconv.AppendBool(p.out, p.take(1)[0] == 1)
	case kindInt, kindLong:
		p.out = strconv.AppendInt(p.out, p.long(), 10)
	case kindFloat:
		return p.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(p.take(4)))), 32)
	case kindDouble:
		return p.float(math.Float64frombits(binary.LittleEndian.Uint64(p.take(8))), 64)
	case kindString:
		return p.text(string(p.take(p.long())))
	case kindBytes:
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

func (p *printer) member(name string, schema *avroType) error {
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

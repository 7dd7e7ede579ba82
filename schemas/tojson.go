package schemas

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/iskorotkov/avro/v2"
)

// maxConvertedBytes bounds one converted value. Field names and defaults can
// make it far larger than what it came from.
const maxConvertedBytes = 8 << 20

var errTooLarge = fmt.Errorf("the value takes more than %d MiB once converted", maxConvertedBytes>>20)

// toJSON returns Avro bytes in Avro's JSON encoding.
func (v *Version) toJSON(body []byte) ([]byte, error) {
	w := walker{rest: body, budget: maxSchemaTypes + valuesPerByte*int64(len(body))}
	if err := w.value(v.schema.root); err != nil {
		return nil, undecodable("%w", err)
	}
	if len(w.rest) > 0 {
		return nil, undecodable("the record has %d trailing bytes", len(w.rest))
	}
	p := printer{rest: body}
	if err := p.value(v.schema.root); err != nil {
		return nil, undecodable("%w", err)
	}
	return p.out, nil
}

// printer trusts every length, count and index: a walker has checked them.
type printer struct{ rest, out []byte }

func (p *printer) value(schema avro.Schema) error {
	if len(p.out) > maxConvertedBytes {
		return errTooLarge
	}
	switch schema := deref(schema).(type) {
	case *avro.RecordSchema:
		p.out = append(p.out, '{')
		for _, field := range schema.Fields() {
			if err := p.member(field.Name(), field.Type()); err != nil {
				return fmt.Errorf("field %.64s: %w", field.Name(), err)
			}
		}
		p.out = append(p.out, '}')
		return nil
	case *avro.UnionSchema:
		branch := schema.Types()[p.long()]
		if branch.Type() == avro.Null {
			return p.primitive(avro.Null)
		}
		p.out = append(p.out, '{')
		err := p.member(branchName(branch), branch)
		p.out = append(p.out, '}')
		return err
	case *avro.EnumSchema:
		return p.text(schema.Symbols()[p.long()])
	case *avro.ArraySchema:
		return p.blocks('[', ']', func() error {
			p.separate()
			return p.value(schema.Items())
		})
	case *avro.MapSchema:
		return p.blocks('{', '}', func() error { return p.member(string(p.take(p.long())), schema.Values()) })
	case *avro.FixedSchema:
		return p.text(latin1(p.take(int64(schema.Size()))))
	default:
		return p.primitive(schema.Type())
	}
}

func (p *printer) primitive(kind avro.Type) error {
	switch kind {
	case avro.Boolean:
		p.out = strconv.AppendBool(p.out, p.take(1)[0] == 1)
	case avro.Int, avro.Long:
		p.out = strconv.AppendInt(p.out, p.long(), 10)
	case avro.Float:
		return p.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(p.take(4)))), 32)
	case avro.Double:
		return p.float(math.Float64frombits(binary.LittleEndian.Uint64(p.take(8))), 64)
	case avro.String:
		return p.text(string(p.take(p.long())))
	case avro.Bytes:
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

func (p *printer) member(name string, schema avro.Schema) error {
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

// branchName is how Avro's JSON names one of a union's types.
func branchName(branch avro.Schema) string {
	if named, ok := deref(branch).(avro.NamedSchema); ok {
		return named.FullName()
	}
	return string(branch.Type())
}

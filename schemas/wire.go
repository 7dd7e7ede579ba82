package schemas

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/google/uuid"
)

// SchemaIDHeader is the record header in which a producer may name the value's
// schema, instead of in a prefix to the value.
const SchemaIDHeader = "__value_schema_id"

// The Confluent wire format: a magic byte, then an id or a GUID.
const (
	magicID   = 0
	magicGUID = 1
	idBytes   = 1 + 4
	guidBytes = 1 + 16
)

// schemaRef names a schema in the registry.
type schemaRef struct {
	byGUID bool
	id     uint32
	guid   uuid.UUID
}

func (r schemaRef) String() string {
	if r.byGUID {
		return "schema " + r.guid.String()
	}
	return fmt.Sprintf("schema %d", r.id)
}

func (r schemaRef) path() string {
	if r.byGUID {
		return "/schemas/guids/" + r.guid.String()
	}
	return fmt.Sprintf("/schemas/ids/%d", r.id)
}

func frame(id uint32, body []byte) []byte {
	value := append(make([]byte, 0, idBytes+len(body)), magicID)
	return append(binary.BigEndian.AppendUint32(value, id), body...)
}

// unframe splits a record into the name of its schema and its Avro bytes.
func unframe(value, header []byte) (ref schemaRef, body []byte, err error) {
	switch {
	case len(value) == 0:
		return ref, nil, undecodable("the value is empty")
	case len(header) == guidBytes && header[0] == magicGUID:
		return schemaRef{byGUID: true, guid: uuid.UUID(header[1:])}, value, nil
	case len(header) == idBytes && header[0] == magicID:
		ref.id, body = binary.BigEndian.Uint32(header[1:]), value
	case len(header) > 0:
		return ref, nil, undecodable("the %s header is neither a schema id nor a GUID", SchemaIDHeader)
	case value[0] != magicID:
		return ref, nil, undecodable("the value starts with byte %#02x, not with the magic byte 0 of the Confluent wire format", value[0])
	case len(value) < idBytes:
		return ref, nil, undecodable("the value is cut off inside its schema id")
	default:
		ref.id, body = binary.BigEndian.Uint32(value[1:]), value[idBytes:]
	}
	// A registry answers an id past int32 with a plain 404, which would read as
	// an outage and hold the record for ever.
	if ref.id > math.MaxInt32 {
		return ref, nil, undecodable("no registry can have %s", ref)
	}
	return ref, body, nil
}

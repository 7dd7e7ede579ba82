package avrocodec

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/google/uuid"
)

// The Confluent wire format: a magic byte, then an id or a GUID.
const (
	magicID   = 0
	magicGUID = 1
	idBytes   = 1 + 4
	guidBytes = 1 + 16
)

// SchemaRef names a schema in the registry.
type SchemaRef struct {
	ID     uint32
	byGUID bool
	guid   uuid.UUID
}

func (r SchemaRef) String() string {
	if r.byGUID {
		return "schema " + r.guid.String()
	}
	return fmt.Sprintf("schema %d", r.ID)
}

func (r SchemaRef) path() string {
	if r.byGUID {
		return "/schemas/guids/" + r.guid.String()
	}
	return fmt.Sprintf("/schemas/ids/%d", r.ID)
}

// Frame puts the magic byte and a schema id in front of Avro bytes.
func Frame(id uint32, body []byte) []byte {
	value := append(make([]byte, 0, idBytes+len(body)), magicID)
	return append(binary.BigEndian.AppendUint32(value, id), body...)
}

// Unframe splits a record into the name of its schema and its Avro bytes. header is the
// value of the record's schema id header, or nil.
func Unframe(value, header []byte) (ref SchemaRef, body []byte, err error) {
	switch {
	case len(value) == 0:
		return ref, nil, Undecodable("the value is empty")
	case len(header) == guidBytes && header[0] == magicGUID:
		return SchemaRef{byGUID: true, guid: uuid.UUID(header[1:])}, value, nil
	case len(header) == idBytes && header[0] == magicID:
		ref.ID, body = binary.BigEndian.Uint32(header[1:]), value
	case len(header) > 0:
		return ref, nil, Undecodable("the __value_schema_id header is neither a schema id nor a GUID")
	case value[0] != magicID:
		return ref, nil, Undecodable("the value starts with byte %#02x, not with the magic byte 0 of the Confluent wire format", value[0])
	case len(value) < idBytes:
		return ref, nil, Undecodable("the value is cut off inside its schema id")
	default:
		ref.ID, body = binary.BigEndian.Uint32(value[1:]), value[idBytes:]
	}
	// A registry answers an id past int32 with a plain 404, which would read as
	// an outage and hold the record for ever.
	if ref.ID > math.MaxInt32 {
		return ref, nil, Undecodable("no registry can have %s", ref)
	}
	return ref, body, nil
}

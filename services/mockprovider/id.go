package mockprovider

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
)

// idBytes is the size of a nonce and an index.
const idBytes = 12

// An identity is what an object's id holds, so that finding the object needs no map.
type identity struct {
	Nonce uint64 `json:"nonce"` // keeps ids from different runs apart
	Index uint32 `json:"index"` // its place in creation order
}

func newIdentity(index int) identity { return identity{Nonce: rand.Uint64(), Index: uint32(index)} }

func (id identity) is(other identity) bool { return id == other }

func (id identity) position() uint32 { return id.Index }

func (id identity) appendID(b []byte, prefix string) []byte {
	var raw [idBytes]byte
	binary.BigEndian.PutUint64(raw[:], id.Nonce)
	binary.BigEndian.PutUint32(raw[8:], id.Index)
	return hex.AppendEncode(append(b, prefix...), raw[:])
}

func (id identity) id(prefix string) string { return string(id.appendID(nil, prefix)) }

func parseID(id, prefix string) (identity, bool) {
	digits, ok := strings.CutPrefix(id, prefix)
	if !ok || len(digits) != 2*idBytes {
		return identity{}, false
	}
	var raw [idBytes]byte
	if _, err := hex.Decode(raw[:], []byte(digits)); err != nil {
		return identity{}, false
	}
	return identity{Nonce: binary.BigEndian.Uint64(raw[:]), Index: binary.BigEndian.Uint32(raw[8:])}, true
}

// lookUp returns the object with this id, or nil.
func lookUp[T interface{ is(identity) bool }](all []T, id, prefix string) (found T) {
	if want, ok := parseID(id, prefix); ok && uint64(want.Index) < uint64(len(all)) && all[want.Index].is(want) {
		return all[want.Index]
	}
	return found
}

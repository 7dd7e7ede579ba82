// Package metadata has the rules for an order's metadata: the shop's own pairs of text, which go onto the provider's intent.
package metadata

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/payonce/internal/text"
)

// These keep within Stripe's limits, and leave room for the pipeline's own keys.
const (
	maxPairs      = 20
	maxKeyBytes   = 40
	maxValueBytes = 500
)

// Reserved reports whether the pipeline itself sets this key on an intent. It finds
// an order's intents by those keys, so a shop that could replace one could be charged twice.
func Reserved(key string) bool {
	return slices.Contains([]string{"order_id", "deployment", "key_hash", "customer_id", "payment_method", "reference", "payonce_mandate"}, key)
}

// Pairs is an order's metadata. In JSON it is always an object, and in SQL it is that object's text or else "".
type Pairs map[string]string //nolint:recvcheck // Scan must change the map itself

// Check says why the provider could not take the pairs. Its error reads well after the field's name.
func (p Pairs) Check() error {
	if len(p) > maxPairs {
		return fmt.Errorf("has %d pairs, and may have %d", len(p), maxPairs)
	}
	for _, key := range slices.Sorted(maps.Keys(p)) {
		if err := text.Check(key, maxKeyBytes); err != nil {
			return fmt.Errorf("has a key, %q, that %w", text.Clean(key, maxKeyBytes), err)
		}
		switch err := text.Check(p[key], maxValueBytes); {
		case key == "" || key != strings.TrimSpace(key) || strings.ContainsAny(key, "[]"):
			return fmt.Errorf("has a key, %q, that is empty, has spaces around it or holds a square bracket", key)
		case Reserved(key):
			return fmt.Errorf("has the key %q, which the pipeline sets itself: use another, such as %q", key, "shop_"+key)
		case err != nil:
			return fmt.Errorf("has a value, under %q, that %w", key, err)
		}
	}
	return nil
}

// MarshalJSON implements json.Marshaler.
func (p Pairs) MarshalJSON() ([]byte, error) {
	if len(p) == 0 {
		return []byte("{}"), nil
	}
	return json.Marshal(map[string]string(p))
}

// Stored is the text for a SQL column.
func (p Pairs) Stored() string {
	if len(p) == 0 {
		return ""
	}
	encoded, _ := p.MarshalJSON() // any strings can be encoded
	return string(encoded)
}

// Value implements driver.Valuer.
func (p Pairs) Value() (driver.Value, error) { return p.Stored(), nil }

// Scan implements sql.Scanner.
func (p *Pairs) Scan(src any) error {
	*p = nil
	stored, ok := src.(string)
	if !ok {
		return fmt.Errorf("cannot read %T as metadata", src)
	}
	if stored == "" {
		return nil
	}
	return json.Unmarshal([]byte(stored), p)
}

package billing

import (
	"fmt"
	"slices"
	"strings"
)

const metadataPrefix = "metadata."

var knownColumns = []string{"reference", "customer_id", "amount", "amount_major", "currency", "payment_method", "provider_customer"}

var withoutGaps = strings.NewReplacer(" ", "", "\u00a0", "", "_", "", "-", "")

// sameName takes "Customer ID" and "customerId" for customer_id.
func sameName(a string) func(b string) bool {
	a = withoutGaps.Replace(a)
	return func(b string) bool { return strings.EqualFold(a, withoutGaps.Replace(b)) }
}

// columnName gives our name for a CSV heading or a JSON field, or "" for one that is to be ignored.
// An unknown one is refused: were it a misspelt provider_customer, dropping it would fail every saved card.
func columnName(heading string, ignored []string) (string, error) {
	heading = strings.TrimSpace(heading)
	if slices.ContainsFunc(ignored, sameName(heading)) {
		return "", nil
	}
	if at := slices.IndexFunc(knownColumns, sameName(heading)); at >= 0 {
		return knownColumns[at], nil
	}
	if prefix, key, ok := strings.Cut(heading, "."); ok && sameName(prefix)("metadata") {
		return metadataPrefix + strings.TrimSpace(key), nil
	}
	return "", fmt.Errorf("%.60q is not a known column: rename it to one of %s or metadata.KEY, or name it in --ignore-columns",
		heading, strings.Join(knownColumns, ", "))
}

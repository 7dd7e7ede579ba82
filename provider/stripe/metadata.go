package stripe

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"example.com/payonce/internal/metadata"
	"example.com/payonce/provider"
)

// mandateKey keeps an order's mandate for `payonce recover`. Stripe takes a mandate only in a confirm, and no intent shows it.
const mandateKey = "payonce_mandate"

// shopParams is the end of Create's form: the order's optional fields, always in the same order.
// It is "" for an order that has none.
func shopParams(order provider.Order) string {
	var form strings.Builder
	add := func(name, value string) {
		if value != "" { // Stripe takes an empty value for one that is not set
			form.WriteString("&" + name + "=" + url.QueryEscape(value))
		}
	}
	add("customer", order.ProviderCustomer)
	add("capture_method", order.CaptureMethod)
	add("metadata["+mandateKey+"]", order.Mandate)
	add("metadata[reference]", order.Reference)
	for _, key := range slices.Sorted(maps.Keys(order.Metadata)) {
		// Stripe unescapes a name before it looks for brackets, so "order_id]" could pass for our own key.
		if key != "" && !metadata.Reserved(key) && !strings.ContainsAny(key, "[]") {
			add("metadata["+url.QueryEscape(key)+"]", order.Metadata[key])
		}
	}
	return form.String()
}

// shopMetadata is an intent's metadata without our own keys, or nil if that leaves none.
func shopMetadata(all map[string]string) (shops map[string]string) {
	for key, value := range all {
		if metadata.Reserved(key) {
			continue
		}
		if shops == nil {
			shops = map[string]string{}
		}
		shops[key] = value
	}
	return shops
}

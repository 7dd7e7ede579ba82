package load

import "fmt"

// mixPeriod is how often the mix repeats. Each round opens with one order of
// every method, so a short run shows them all; the rest are the first method.
const mixPeriod = 100

var methods = []string{
	"pm_card_visa",
	"pm_card_visa_chargeDeclined",
	"pm_mock_flaky_1",
	"pm_mock_broken",
	"pm_mock_lost_reply",
	"pm_mock_flaky_2",
	"pm_mock_slow",
	"pm_card_visa_chargeDeclinedInsufficientFunds",
	"pm_card_authenticationRequired",
}

// JPY has no decimals, KWD has three, and the provider counts ISK differently from us.
var currencies = []string{"USD", "EUR", "JPY", "USD", "GBP", "KWD", "ISK"}

// content is what an order says. It follows from the order's number alone.
type content struct {
	method   int // a position in methods
	amount   int64
	currency string
}

func contentOf(number int, fates string) content {
	c := content{
		amount:   int64(100+number*37%900) * 10, // KWD is charged in tens
		currency: currencies[number%len(currencies)],
	}
	if place := number % mixPeriod; fates == Mixed && place < len(methods) {
		c.method = place
	}
	return c
}

func (c content) body(customer string) []byte {
	return fmt.Appendf(nil, `{"customer_id":"%s","amount":%d,"currency":"%s","payment_method":"%s"}`,
		customer, c.amount, c.currency, methods[c.method])
}

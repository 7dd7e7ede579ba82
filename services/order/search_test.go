package order

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/schemas"
)

func idsOf(orders []answer) (ids []string) {
	for _, o := range orders {
		ids = append(ids, o.ID)
	}
	return ids
}

func (in *instance) search(typed string) []string {
	in.t.Helper()
	return idsOf(in.all("q=" + url.QueryEscape(typed)))
}

func TestASearchFindsAnOrderByAnyOfItsIDsAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	in.placePaid("other", invoice("INV-77"))
	id := in.place("k", with(`"c1"`, `"Ana Lima","reference":"INV-7","provider_customer":"cus_AbC"`)).ID
	in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusPaid, ProviderRef: "pi_3XyZ"})
	ours := decode[refund](t, in.ask(id, "refunds", "r", `{"amount":5}`), http.StatusAccepted)
	made := refundEvent(id, 1, ours, schemas.RefundSucceeded, 5)
	made.RefundProviderRef = "re_OuRs"
	in.apply(made)
	in.apply(refundEvent(id, 2, refund{ID: "re_ByHand", Amount: 1}, schemas.RefundSucceeded, 6))

	for _, value := range []string{id, strings.ReplaceAll(id, "-", ""), "Ana Lima", "INV-7", "cus_AbC", "pi_3XyZ", ours.ID, "re_OuRs", "re_ByHand"} {
		for _, typed := range []string{value, strings.ToLower(value), `“` + strings.ToUpper(value) + `”,`} {
			assert.Equal(t, []string{id}, in.search(typed), typed)
		}
		assert.Empty(t, in.search(value[:len(value)-1]), "a fragment of %s", value)
	}
	for _, pasted := range []string{" %s\r\n", "\u00a0%s\u202f", "\ufeff%s\u200b", `"%s"`, `'%s'`, "`%s`.", "‘%s’", `"%s,"`, `%s"`, "{%s}", "(```{ %s }```)."} {
		for _, value := range []string{id, "Ana\u00a0Li\u200bma"} {
			assert.Equal(t, []string{id}, in.search(fmt.Sprintf(pasted, value)), pasted)
		}
	}
	assert.Len(t, in.search("\ufeff "), 2, "a search that looks blank is none")
}

func TestASearchTakesItsTextAsText(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	ids := map[string]string{}
	for _, reference := range []string{`"quoted"`, "Acme Inc.", "100%", "a_c", "abc", `'; DROP TABLE orders; -- ? @name`, `"`, "RÉF-1", "Иван Петров", "straße"} {
		ids[reference] = in.place(fmt.Sprint(len(ids)), invoice(reference)).ID
	}
	for reference, id := range ids {
		for _, typed := range []string{reference, strings.ToLower(reference), strings.ToUpper(reference), "“" + reference + "”."} {
			assert.Equal(t, []string{id}, in.search(typed), typed)
		}
	}
	for _, typed := range []string{"%", "1%", "___", "a%", "quoted", `' OR ''='`, "...", strings.Repeat(`"`, maxSearchBytes/2) + "x"} {
		assert.Empty(t, in.search(typed), typed)
	}
}

func TestASearchIsFilteredAndPagedLikeAnyList(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	var all, ended []string
	for i := range 12 {
		fields := []string{`"acme"`, `"ACME"`, `"c1","provider_customer":"Acme"`, `"acme","provider_customer":"acme"`}[i%4]
		in.place(fmt.Sprint("other", i), sample)
		id := in.place(fmt.Sprint(i), with(`"c1"`, fields)).ID
		if all = append(all, id); i%3 == 0 {
			in.finish(schemas.PaymentCompleted{OrderID: id, Status: schemas.StatusPaid, ProviderRef: "pi_" + id})
			ended = append(ended, id)
		}
	}
	made := decode[refund](t, in.ask(ended[0], "refunds", "r", ""), http.StatusAccepted)
	for query, want := range map[string][]string{
		"q=Acme&limit=2":                             all,
		"q=Acme&limit=1&status=paid":                 ended,
		"q=Acme&completed_from=2020-01-01T00:00:00Z": ended,
		"q=Acme&limit=1&customer_id=ACME":            {all[1], all[5], all[9]},
		"q=Acme&created_to=2020-01-01T00:00:00Z":     nil,
		"status=paid&q=" + made.ID:                   ended[:1],
		"status=pending&q=" + made.ID:                nil,
		"status=pending&q=" + ended[0]:               nil,
		"phase=authorized&q=pi_" + ended[0]:          nil,
	} {
		assert.Equal(t, want, idsOf(in.all(query)), query)
		newestFirst := idsOf(in.all(query + "&order=desc"))
		slices.Reverse(newestFirst)
		assert.Equal(t, want, newestFirst, query)
	}
}

package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// One reference is paid once. The first order that is seen to be paid or charged for a reference
// becomes its holder in audit_references, which is never pruned. Any later one is a finding.
// An order that is refunded in full gives its reference up.

// maxClaims keeps an orderRecord small however many references its witnesses give it.
const maxClaims = 4

// A claim is a reference that some witness gives an order. Witnesses that disagree are no finding, since
// a person may edit an intent's metadata. The order then claims each of their references.
type claim struct {
	reference string
	holder    string // of the reference; "" until this order is paid or charged
}

func (o *orderRecord) addClaim(reference string) {
	reference = strings.TrimSpace(reference) // as the ledger does
	if usableID(reference) && len(o.claims) < maxClaims && !slices.ContainsFunc(o.claims, func(c claim) bool { return c.reference == reference }) {
		o.claims = append(o.claims, claim{reference: reference})
	}
}

// lostClaim is a reference that was paid by this order and by another, or nil.
func (o *orderRecord) lostClaim() *claim {
	for i, c := range o.claims {
		if c.holder != "" && c.holder != o.id {
			return &o.claims[i]
		}
	}
	return nil
}

// referenceGap needs no grace, only a second reading: the holder's refund came first, but may be read later.
func (j *judge) referenceGap(o *orderRecord) []gap {
	c := o.lostClaim()
	if c == nil {
		return nil
	}
	since, _ := o.lifetime()
	return []gap{{
		kind: duplicated, stage: referenced, since: since, missing: charged, patience: -j.grace,
		detail: fmt.Sprintf("Reference %q was paid twice: by order %s and by order %s.", c.reference, c.holder, o.id),
	}}
}

func (o *orderRecord) reference() string {
	if len(o.claims) == 0 {
		return ""
	}
	return o.claims[0].reference
}

// label fills in the fields of a finding that follow from its order.
func (o *orderRecord) label(f *Finding) {
	f.OrderID, f.Reference = o.id, o.reference()
	if c := o.lostClaim(); c != nil && f.Stage == referenced.String() {
		f.Reference, f.OtherOrderID = c.reference, c.holder
	}
}

func (o *orderRecord) paidOrCharged() bool {
	return slices.ContainsFunc(o.events, func(e event) bool { return e.stage == charged || e.status == paid })
}

// settleClaims finds the holder of each reference that these orders have paid and do not hold. It returns the claims
// that have won, for saveHolders, and those that are given up, for releaseClaims.
// Only the writer calls it, so no rival can come in between.
func (s store) settleClaims(ctx context.Context, rows []row) (won, released []claim, err error) {
	var open []*claim
	var claimants []string
	for _, r := range rows {
		for i, c := range r.claims {
			if r.freed {
				r.claims[i].holder, released = "", append(released, claim{c.reference, r.id})
			} else if c.holder != r.id && r.paidOrCharged() {
				open, claimants = append(open, &r.claims[i]), append(claimants, r.id)
			}
		}
	}
	holders, err := s.holders(ctx, open)
	if err != nil {
		return nil, nil, err
	}
	for _, c := range released {
		if holders[c.reference] == c.holder {
			delete(holders, c.reference)
		}
	}
	for i, c := range open {
		if c.holder = holders[c.reference]; c.holder == "" {
			c.holder, holders[c.reference] = claimants[i], claimants[i]
			won = append(won, *c)
		}
	}
	return won, released, nil
}

func (s store) holders(ctx context.Context, claims []*claim) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	holders := map[string]string{}
	for chunk := range slices.Chunk(claims, rowsPerStatement) {
		var reference, holder string
		query := s.db.WithContext(ctx).Raw(`
			SELECT reference, coalesce((SELECT order_id FROM audit_references AS held WHERE held.reference = wanted.reference), '')
			FROM ? AS wanted`, database.Rows(chunk, database.Text("reference", func(c *claim) string { return c.reference })))
		if err := database.Each(query, func() { holders[reference] = holder }, &reference, &holder); err != nil {
			return nil, fmt.Errorf("read the audit's references: %w", err)
		}
	}
	return holders, nil
}

// releaseClaims frees references, and has the orders that were reported for paying them again judged anew.
func releaseClaims(tx *gorm.DB, released []claim) error {
	for chunk := range slices.Chunk(released, rowsPerStatement) {
		var references, holders []string
		for _, c := range chunk {
			references, holders = append(references, c.reference), append(holders, c.holder)
		}
		if err := tx.Exec(`DELETE FROM audit_references WHERE reference IN ? AND order_id IN ?`, references, holders).Error; err != nil {
			return err
		}
		err := tx.Exec(`UPDATE audit_orders SET judge_at = ? WHERE id IN (SELECT order_id FROM audit_findings WHERE kind = ? AND other_order_id IN ?)`,
			int64(atOnce), duplicated, holders).Error
		if err != nil {
			return err
		}
	}
	return nil
}

func saveHolders(tx *gorm.DB, won []claim) error {
	for chunk := range slices.Chunk(won, rowsPerStatement) {
		err := tx.Exec(`INSERT INTO audit_references (reference, order_id) SELECT * FROM ? AS new`,
			database.Rows(chunk,
				database.Text("reference", func(c claim) string { return c.reference }),
				database.Text("order_id", func(c claim) string { return c.holder }),
			)).Error
		if err != nil {
			return err
		}
	}
	return nil
}

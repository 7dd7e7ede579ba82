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

const (
	// referenceStage stands where a finding names its stage, since any stage may show the reference.
	referenceStage = "reference"
	// maxClaims keeps an orderRecord small however many references its witnesses give it.
	maxClaims = 4
)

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

func (o *orderRecord) reference() string {
	if len(o.claims) == 0 {
		return ""
	}
	return o.claims[0].reference
}

// label fills in the fields of a finding that follow from its order.
func (o *orderRecord) label(f *Finding) {
	f.OrderID, f.Reference = o.id, o.reference()
	if c := o.lostClaim(); c != nil && f.Stage == referenceStage {
		f.Reference, f.OtherOrderID = c.reference, c.holder
	}
}

func (o *orderRecord) paidOrCharged() bool {
	return slices.ContainsFunc(o.events, func(e event) bool { return e.stage == charged || e.status == paid })
}

// settleClaims finds the holder of each reference that these orders have newly paid. It returns the
// claims that have won, for saveHolders. Only the writer calls it, so no rival can come in between.
func (s store) settleClaims(ctx context.Context, rows []row) (won []claim, err error) {
	var open []*claim
	var claimants []string
	for _, r := range rows {
		for i, c := range r.claims {
			if c.holder == "" && r.paidOrCharged() {
				open, claimants = append(open, &r.claims[i]), append(claimants, r.id)
			}
		}
	}
	holders, err := s.holders(ctx, open)
	if err != nil {
		return nil, err
	}
	for i, c := range open {
		if c.holder = holders[c.reference]; c.holder == "" {
			c.holder, holders[c.reference] = claimants[i], claimants[i]
			won = append(won, *c)
		}
	}
	return won, nil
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

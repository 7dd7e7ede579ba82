package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// audit_findings holds the open findings, and audit_resolved those that were ever resolved. A finding that was
// opened again is in both, and counts as open.

const (
	findingColumns = `order_id, kind, stage, detail, found_at, reference, other_order_id, amount, ranking, currency, charge_count, charges, extent, about_extra`
	sameFinding    = `other.order_id = f.order_id AND other.kind = f.kind AND other.stage = f.stage`
	// notOpen is one index probe for each row. With NOT EXISTS or IS NULL, PostgreSQL may read whole tables for one page.
	notOpen       = `coalesce((SELECT false FROM audit_findings AS other WHERE ` + sameFinding + ` LIMIT 1), true)`
	worstFirstSQL = ` ORDER BY ranking, order_id, kind, stage LIMIT @limit`
)

var selectByState = map[string]string{
	stateOpen: `SELECT ` + findingColumns + `, 'open' AS state,
		coalesce((SELECT resolutions FROM audit_resolved AS other WHERE ` + sameFinding + `), 'null') AS resolutions
		FROM audit_findings AS f WHERE true`,
	stateResolved: `SELECT ` + findingColumns + `, 'resolved' AS state, resolutions FROM audit_resolved AS f WHERE ` + notOpen,
}

// findPage gives up to limit findings that match, worst first, from the one that follows after. That may be nil.
func findPage(db *gorm.DB, filter Filter, after *Finding, limit int) ([]Finding, error) {
	args, where := map[string]any{"limit": limit, "kind": filter.Kind, "orders": spellings(filter.OrderID)}, ""
	if filter.Kind != "" {
		where += ` AND kind = @kind`
	}
	if filter.OrderID != "" {
		where += ` AND order_id IN @orders`
	}
	if after != nil {
		args["ranking"], args["order"], args["afterKind"], args["stage"] = -after.Amount, after.OrderID, after.Kind, after.Stage
		if filter.Kind != "" { // as the index by kind has its columns
			where += ` AND (ranking, order_id, stage) > (@ranking, @order, @stage)`
		} else {
			where += ` AND (ranking, order_id, kind, stage) > (@ranking, @order, @afterKind, @stage)`
		}
	}
	var parts []string
	for _, state := range []string{stateOpen, stateResolved} {
		if filter.State == state || filter.State == stateAny {
			parts = append(parts, `SELECT * FROM (`+selectByState[state]+where+worstFirstSQL+`) AS page`)
		}
	}
	return scanFindings(db.Raw(strings.Join(parts, ` UNION ALL `)+worstFirstSQL, args))
}

// findOfOrder gives the open and the resolved findings of the order with exactly this id.
func findOfOrder(db *gorm.DB, orderID string) ([]Finding, error) {
	found, err := findPage(db, Filter{OrderID: orderID, State: stateAny}, nil, maxFindingsPage)
	return slices.DeleteFunc(found, func(f Finding) bool { return f.OrderID != orderID }), err
}

// scanFindings reads the findingColumns, a state and the resolutions.
func scanFindings(query *gorm.DB) ([]Finding, error) {
	var row Finding
	var foundAt int64
	var charges, resolutions []byte
	var damage error
	found := []Finding{}
	err := database.Each(query, func() {
		f := row
		f.ID, f.FoundAt = findingID(f), millis.Time(foundAt).Time()
		damage = errors.Join(damage, json.Unmarshal(charges, &f.Charges), json.Unmarshal(resolutions, &f.EarlierResolutions))
		if last := len(f.EarlierResolutions) - 1; f.State == stateResolved && last >= 0 {
			f.Resolution, f.EarlierResolutions = &f.EarlierResolutions[last], f.EarlierResolutions[:last]
		}
		found = append(found, f)
	}, &row.OrderID, &row.Kind, &row.Stage, &row.Detail, &foundAt, &row.Reference, &row.OtherOrderID, &row.Amount, new(int64),
		&row.Currency, &row.ChargeCount, &charges, &row.extent, &row.aboutExtra, &row.State, &resolutions)
	if err = errors.Join(err, damage); err != nil {
		return nil, fmt.Errorf("read the audit's findings: %w", err)
	}
	return found, nil
}

// findingsVersion changes with every change to the findings.
func (s store) findingsVersion(ctx context.Context) (version int64, err error) {
	if err := s.db.WithContext(ctx).Raw(`SELECT version FROM audit_findings_version`).Scan(&version).Error; err != nil {
		return 0, fmt.Errorf("read the version of the audit's findings: %w", err)
	}
	return version, nil
}

// lockFindings raises the version. That row's lock makes the writer and those who resolve take turns, so
// the writer never brings back a finding that was resolved while it judged the order.
func lockFindings(tx *gorm.DB) error {
	return tx.Exec(`UPDATE audit_findings_version SET version = version + 1`).Error
}

// saveFindings replaces the open findings of those orders. One that was resolved stays so unless it has got worse.
func saveFindings(tx *gorm.DB, orderIDs []string, findings []Finding) error {
	if len(orderIDs) == 0 {
		return nil
	}
	if err := lockFindings(tx); err != nil {
		return err
	}
	resolved := map[string]Finding{}
	for chunk := range slices.Chunk(orderIDs, rowsPerStatement) {
		found, err := scanFindings(tx.Raw(`SELECT `+findingColumns+`, 'resolved', resolutions FROM audit_resolved WHERE order_id IN ? AND NOT reopened`, chunk))
		if err != nil {
			return err
		}
		for _, f := range found {
			resolved[f.ID] = f
		}
		if err := tx.Exec(`DELETE FROM audit_findings WHERE order_id IN ?`, chunk).Error; err != nil {
			return err
		}
	}

	var open, onRecord []Finding
	for _, f := range findings {
		switch was, known := resolved[findingID(f)]; {
		case !known:
			open = append(open, f)
		case f.worseThan(was):
			was.State = stateOpen
			open, onRecord = append(open, f), append(onRecord, was)
		default:
			// The record follows the finding as it gets better. So when a refund has lowered the amount and then fails, that is worse.
			f.State, f.Resolution, f.EarlierResolutions = stateResolved, was.Resolution, was.EarlierResolutions
			onRecord = append(onRecord, f)
		}
	}
	if err := saveResolved(tx, onRecord); err != nil {
		return err
	}
	share := shares(open)
	for chunk := range slices.Chunk(open, rowsPerStatement) {
		err := tx.Exec(`INSERT INTO audit_findings (`+findingColumns+`, share) SELECT * FROM ? AS new`,
			findingRows(chunk, database.Int64("share", func(f Finding) int64 { return share[findingID(f)] }))).Error
		if err != nil {
			return err
		}
	}
	return nil
}

// saveResolved puts findings that have a Resolution on record.
func saveResolved(tx *gorm.DB, findings []Finding) error {
	var updates []string
	for column := range strings.SplitSeq(findingColumns+", resolutions, reopened", ", ") {
		updates = append(updates, column+" = excluded."+column)
	}
	for chunk := range slices.Chunk(findings, rowsPerStatement) {
		err := tx.Exec(`INSERT INTO audit_resolved (`+findingColumns+`, resolutions, reopened) SELECT * FROM ? AS new WHERE true
			ON CONFLICT (order_id, kind, stage) DO UPDATE SET `+strings.Join(updates, ", "),
			findingRows(chunk,
				database.Text("resolutions", func(f Finding) string { return jsonText(append(slices.Clone(f.EarlierResolutions), *f.Resolution)) }),
				database.Bool("reopened", func(f Finding) bool { return f.State == stateOpen }),
			)).Error
		if err != nil {
			return err
		}
	}
	return nil
}

// closeFinding takes a finding out of the open ones. Its money may now count for one of the others of its order.
func closeFinding(tx *gorm.DB, f Finding, stillOpen []Finding) error {
	const one = ` WHERE order_id = ? AND kind = ? AND stage = ?`
	if err := tx.Exec(`DELETE FROM audit_findings`+one, f.OrderID, f.Kind, f.Stage).Error; err != nil {
		return err
	}
	share := shares(stillOpen)
	for _, other := range stillOpen {
		if err := tx.Exec(`UPDATE audit_findings SET share = ?`+one, share[other.ID], other.OrderID, other.Kind, other.Stage).Error; err != nil {
			return err
		}
	}
	return saveResolved(tx, []Finding{f})
}

// findingRows has the findingColumns, and then more.
func findingRows(findings []Finding, more ...database.Column[Finding]) any {
	return database.Rows(findings, append([]database.Column[Finding]{
		database.Text("order_id", func(f Finding) string { return f.OrderID }),
		database.Text("kind", func(f Finding) string { return f.Kind }),
		database.Text("stage", func(f Finding) string { return f.Stage }),
		database.Text("detail", func(f Finding) string { return f.Detail }),
		database.Int64("found_at", func(f Finding) int64 { return f.FoundAt.UnixMilli() }),
		database.Text("reference", func(f Finding) string { return f.Reference }),
		database.Text("other_order_id", func(f Finding) string { return f.OtherOrderID }),
		database.Int64("amount", func(f Finding) int64 { return f.Amount }),
		database.Int64("ranking", func(f Finding) int64 { return -f.Amount }),
		database.Text("currency", func(f Finding) string { return f.Currency }),
		database.Int64("charge_count", func(f Finding) int64 { return int64(f.ChargeCount) }),
		database.Text("charges", func(f Finding) string { return jsonText(f.Charges) }),
		database.Int64("extent", func(f Finding) int64 { return int64(f.extent) }),
		database.Bool("about_extra", func(f Finding) bool { return f.aboutExtra }),
	}, more...)...)
}

func jsonText[T Charge | Resolution](items []T) string {
	encoded, _ := json.Marshal(items) //nolint:errchkjson // Only a year past 9999 fails, and the times come from clocks.
	return string(encoded)
}

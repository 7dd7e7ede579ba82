package preflight

import "example.com/payonce/internal/database"

// Database checks the server and the way to it.
func Database(db *database.DB) []Check {
	return []Check{{"the database answers", db.Ping}}
}

package database

import "strings"

// Names lists the columns' names, for "INSERT INTO table (names) SELECT * FROM" their Rows.
func Names[T any](columns ...Column[T]) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = `"` + c.name + `"`
	}
	return strings.Join(names, ", ")
}

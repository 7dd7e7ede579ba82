package preflight

import "example.com/payonce/schemas"

// Registry checks the schema registry.
func Registry(registry *schemas.Registry) []Check {
	return []Check{{"the registry answers", registry.Ping}}
}

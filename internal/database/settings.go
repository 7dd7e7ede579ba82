package database

import (
	"maps"
	"slices"
	"strings"
)

// defaultSettings apply to every connection, unless the URL sets them.
var defaultSettings = map[string]string{
	// A plan cached while a table was small keeps scanning it when it is large.
	"plan_cache_mode": "force_custom_plan",
	// Compiling takes longer than any of our statements.
	"jit":               "off",
	"statement_timeout": "8s",
	// These two free the locks of a client that is paused or cut off: between
	// statements, and in the middle of an answer.
	"idle_in_transaction_session_timeout": "6s",
	"tcp_user_timeout":                    "6s",
	// Whatever the server's default, an acknowledged commit is on disk.
	"synchronous_commit": "on",
}

// fixedSettings apply whatever the URL and the server's defaults say.
var fixedSettings = map[string]string{
	// Guarded updates rely on seeing the row as its last writer left it.
	"default_transaction_isolation": "read committed",
	// The driver reads and writes values in these forms only.
	"client_encoding":             "UTF8",
	"DateStyle":                   "ISO",
	"bytea_output":                "hex",
	"standard_conforming_strings": "on",
}

// chooseSettings returns what a connection sets once it is made. parameters are those
// of the URL, and fromClient names all that the server got from us, also through options=.
func chooseSettings(parameters map[string]string, fromClient []string, overrides map[string]string) map[string]string {
	settings := maps.Clone(defaultSettings)
	maps.DeleteFunc(settings, func(name, _ string) bool {
		_, inURL := parameters[name]
		// options= may come from a PGOPTIONS that was meant for other programs, so it changes only timeouts.
		return inURL || strings.HasSuffix(name, "_timeout") && slices.Contains(fromClient, name)
	})
	maps.Copy(settings, overrides)
	maps.Copy(settings, fixedSettings)
	return settings
}

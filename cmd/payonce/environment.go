package main

import (
	"os"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"
)

// tidyEnvironment makes the flags' variables mean what their author meant. Compose and Helm set a
// variable to nothing when they have no value for it, which kong would take for the value.
// A file saved on Windows, or a secret made by echo, adds a line ending.
func tidyEnvironment(app *kong.Application) error {
	return kong.Visit(app, func(node kong.Visitable, next kong.Next) error {
		flag, ok := node.(*kong.Flag)
		if !ok {
			return next(nil)
		}
		for _, variable := range flag.Envs {
			value := strings.TrimRight(os.Getenv(variable), "\r\n")
			if flag.Target.Kind() != reflect.String { // a password may begin or end with a space
				value = strings.TrimSpace(value)
			}
			if err := setOrUnset(variable, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func setOrUnset(variable, value string) error {
	if value == "" {
		return os.Unsetenv(variable)
	}
	return os.Setenv(variable, value)
}

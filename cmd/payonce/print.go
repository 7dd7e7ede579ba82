package main

import (
	"encoding/json"
	"os"

	"example.com/payonce/internal/text"
)

func printJSONLine[T any](value T) error {
	return json.NewEncoder(text.SafeJSONWriter(os.Stdout)).Encode(value)
}

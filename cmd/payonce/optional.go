package main

import (
	"context"

	"example.com/payonce/provider"
)

// optionalParts lists the services that the pipeline does not need. To remove one, delete its
// line here, its file in this folder and its folder under services/.
//
// The demo adds them in this order, so the console comes after the audit that it shows.
func optionalParts() []optionalPart {
	return []optionalPart{
		&auditPart{},
		&consolePart{},
		&gatewayPart{},
		&notifyPart{},
	}
}

// An optionalPart is a pointer to a struct, whose exported fields become flags of the demo.
type optionalPart interface {
	// command returns a pointer to a struct whose fields are the part's own commands.
	command() any
	addToDemo(ctx context.Context, demo *demoWiring) error
}

// demoWiring is what the demo gives an optional part, and what the part can add to.
type demoWiring struct {
	pipeline
	flags   *demoCommand
	url     string            // the demo's own address
	adapter provider.Provider // the one that charges the demo's orders

	auditURL string // "" unless the audit has been added
	// The demo prints these addresses: pages before the pipeline's APIs, and apis after them.
	pages, apis []address
}

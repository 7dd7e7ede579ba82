// Package operations tests the real binary on payments that wait, and on cancels, captures, refunds and disputes.
//
// A test forces its race by holding a call or a webhook between the services and the provider.
package operations

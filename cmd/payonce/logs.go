package main

import "example.com/payonce/internal/logship"

// logsFlags turn log shipping on.
type logsFlags struct {
	Shipping logship.Config `embed:"" group:"Log shipping"`
}

// shipLogs makes the process's logger write to Kafka too, from now until close.
func (f processFlags) shipLogs(p *process, command string) error {
	if !f.Logs.Shipping.Enabled() {
		return nil
	}
	shipper, err := logship.New(f.Logs.Shipping, p.log, p.metrics)
	if err != nil {
		return err
	}
	p.log = shipper.Tee(f.Telemetry, name+"-"+command)
	p.background(shipper.Run)
	return nil
}

package main

import "example.com/payonce/internal/dlqcli"

type dlqCommand = dlqcli.Command

package audit_test

import (
	"testing"

	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.RaiseParallelism(6)
	m.Run()
}

package report

import (
	"math"
	"strconv"
)

// withRange writes a figure's median and its unit, and then the range of its runs: "1,500/s (1,420–1,610)".
func (r Results) withRange(name, figure, unit string) string {
	return number(r.Median(name, figure)) + unit + r.rangeOf(name, figure, number)
}

// rangeOf is empty for a figure that has only one run, or none.
func (r Results) rangeOf(name, figure string, format func(float64) string) string {
	lowest, highest := r.Range(name, figure)
	if math.IsNaN(lowest) || len(r[name].Figures[figure]) == 1 {
		return ""
	}
	return " (" + format(lowest) + "–" + format(highest) + ")"
}

func times(ratio float64) string {
	if math.IsNaN(ratio) {
		return "–"
	}
	return strconv.FormatFloat(ratio, 'f', 2, 64) + "×"
}

// number writes a figure with commas, and with a decimal only where that matters.
func number(value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	if value < 10 && value != math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

package billing

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"example.com/payonce/provider/stripe"
)

const (
	header = "reference,customer_id,amount,currency,payment_method\n"
	sample = "reference,customer_id,amount,currency,payment_method,metadata.Plan\né-1,007,1999,usd,pm_1,gold\n"
	object = `{"reference":"é-1","customer_id":"007","amount":1999,"currency":"USD","payment_method":"pm_1","metadata":{"Plan":"gold"}}`
)

// read returns the rows, or all that the user is told.
func read(file io.Reader) (rows []*row, told string) {
	var out strings.Builder
	rows, err := readRows(file, Config{Flags: Flags{IgnoreColumns: []string{"e-mail"}}, Amounts: stripe.New("", "")}, &out)
	if err != nil {
		out.WriteString(err.Error())
	}
	return rows, out.String()
}

func savedForms() map[string]string {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(sample, ",", "\t"))
	return map[string]string{
		"plain":            sample,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16 with tabs": utf16,
		"sep line":         "sep=;\n" + strings.ReplaceAll(sample, ",", ";"),
		"empty cells":      "\n,,,\n" + strings.ReplaceAll(sample, "\n", ",,\n\n"),
		"headings":         "Reference , Customer ID,AMOUNT,Currency,paymentMethod,Metadata.Plan,E-Mail\né-1, 007 ,1999,usd,pm_1, \"gold\",\"a\nb\"",
		"major units":      "reference;customer_id;amount_major;currency;payment_method;metadata.Plan\né-1;007;19,99;USD;pm_1;gold",
		"JSON lines":       "\ufeff\r\n" + object + "\r\n",
	}
}

func TestEverySavedFormGivesTheSameOrder(t *testing.T) {
	for name, file := range savedForms() {
		rows, told := read(strings.NewReader(file))
		require.Len(t, rows, 1, "%s: %s", name, told)
		body, err := json.Marshal(rows[0])
		require.NoError(t, err)
		assert.JSONEq(t, object, string(body), name)
	}
}

var wrongFiles = map[string]string{
	header + "a,c,19.99,USD,pm":                              `line 2: amount "19.99" is not a number of minor units in digits only: write 1999 for 19.99 USD`,
	header + "a,c,0,USD,pm":                                  "line 2: amount must be from 1",
	header + "a,c,1234,KWD,pm":                               "line 2: amount must be a multiple of 10",
	header + "a,c,1,US$,pm":                                  "line 2: unknown currency",
	header + "a,,1,USD,pm":                                   "line 2: customer_id is missing",
	header + "a,c,1,USD":                                     "line 2: has 4 values",
	header + "a,c,1,USD,pm,x":                                `line 2: has "x" in column 6`,
	header + "1.23E+11,c,1,USD,pm":                           "a spreadsheet has lost",
	header + "a,#N/A,1,USD,pm":                               "a spreadsheet has lost",
	header + "caf\xe9,c,1,USD,pm":                            "line 2: is not UTF-8 text (it may be Windows-1252)",
	header + "caf\ufffd,c,1,USD,pm":                          "wrong encoding",
	header + "a\"b,c,1,USD,pm":                               "line 2: bare \"",
	header + strings.Repeat("a", 256) + ",c,1,USD,pm":        "line 2: reference is longer than 255 bytes",
	header + "a,\"c\nd\",x,USD,pm\n\na,c,1,USD,pm":           `line 5: reference "a" is also on line 2`,
	header + "#NV,c,1,USD,pm":                                "a spreadsheet has lost",
	header + "#DIV/0!,c,1,USD,pm":                            "a spreadsheet has lost",
	header + "Err:502,c,1,USD,pm":                            "a spreadsheet has lost",
	header + "'007,c,1,USD,pm":                               "as in a results file",
	header + "a\u200b,c,1,USD,pm":                            `"a\u200b" holds a line break or an invisible character`,
	header + "a,c,\x1b[2J,USD,pm\nb,c,1,USD,pm\nc,c,,USD,pm": "line 4: amount is missing\nwrong rows: 2 of 3",
	header:                                 "the file has no rows",
	"March\n" + sample:                     "line 1, the header: it has none of the columns",
	"amount," + header:                     `"amount" appears twice`,
	"provider_custmer," + header:           `"provider_custmer" is not a known column`,
	"reference,customer_id,amount\n":       "the column currency is missing",
	"PK\x03\x04\x00":                       "workbook",
	strings.ReplaceAll(sample, "\n", "\r"): "bare CR",

	"amount_major," + header + "1,a,c,1,USD,pm":                                                       "line 2: has both",
	"metadata.order_id," + header + "1,a,c,1,USD,pm":                                                  "which the pipeline sets itself",
	"reference,customer_id,currency,payment_method,amount,metadata.a\na,c,USD,pm,1,999,\n":            "its amount may be split in two",
	"reference,customer_id,currency,payment_method,amount_major,metadata.a\na,c,USD,pm,1,999.00,\n":   "its amount may be split in two",
	"reference,customer_id,currency,payment_method,amount,e-mail\na,c,USD,pm,1,\"\nb,c,USD,pm,1,\"\n": "seems to hold whole rows",

	"[" + object + "]": "JSON array",
	strings.Replace(object, "1999", "1.999E+3", 1):        `line 1: amount "1.999E+3"`,
	strings.Replace(object, "1999", `1,"amount":2`, 1):    "duplicate",
	strings.Replace(object, "1999", `1,"Amount":2`, 1):    "appears twice",
	strings.Replace(object, `"007"`, "7", 1):              `"customer_id" must be a string`,
	strings.Replace(object, `"metadata"`, `"metdata"`, 1): "is not a known column",
}

func TestAWrongFileGivesNoRowsAndSaysWhy(t *testing.T) {
	for file, want := range wrongFiles {
		rows, told := read(strings.NewReader(file))
		assert.Empty(t, rows, file)
		assert.Contains(t, told, want, file)
	}
}

func TestSizesAreLimited(t *testing.T) {
	_, told := read(strings.NewReader(header + strings.Repeat(`"`+"\n"+`",`, maxRowBytes/2)))
	assert.Contains(t, told, errRowTooLong.Error())
	_, told = read(strings.NewReader("{" + strings.Repeat(" ", maxRowBytes)))
	assert.Contains(t, told, errRowTooLong.Error())
	_, err := readRows(strings.NewReader(header+strings.Repeat("a\n", maxRows+1)), Config{}, io.Discard)
	assert.ErrorIs(t, err, errTooManyRows)
}

// FuzzReadRows demands that accepted rows mean the same when they are read back from the bodies that would be sent.
func FuzzReadRows(f *testing.F) {
	for _, file := range savedForms() {
		f.Add(file)
	}
	for file := range wrongFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		rows, told := read(strings.NewReader(file))
		require.NotContains(t, told, "\x1b")
		require.Equal(t, told == "", len(rows) > 0, told)
		for _, r := range rows {
			body, err := json.Marshal(r)
			require.NoError(t, err)
			again, told := read(strings.NewReader(fmt.Sprintln(string(body))))
			require.Len(t, again, 1, told)
			require.Equal(t, r.charge, again[0].charge)
		}
	})
}

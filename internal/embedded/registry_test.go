package embedded

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
)

const (
	fieldA    = `{"name":"a","type":"long"}`
	fieldB    = `{"name":"b","type":"string"}`
	optionalB = `{"name":"b","type":"string","default":""}`
	numericB  = `{"name":"b","type":"long","default":0}`
)

func record(fields ...string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`}
}

func clientOf(t *testing.T, url string) *sr.Client {
	t.Helper()
	client, err := sr.NewClient(sr.URLs(url))
	require.NoError(t, err)
	return client
}

func serveRegistry(t *testing.T, dir string) (*Registry, *sr.Client) {
	t.Helper()
	registry, err := NewRegistry(dir)
	require.NoError(t, err)
	server := httptest.NewServer(registry)
	t.Cleanup(server.Close)
	return registry, clientOf(t, server.URL)
}

func setLevel(t *testing.T, client *sr.Client, subject string, level sr.CompatibilityLevel) {
	t.Helper()
	require.NoError(t, client.SetCompatibility(t.Context(), sr.SetCompatibility{Level: level}, subject)[0].Err)
}

func codeOf(t *testing.T, err error) int {
	t.Helper()
	var answer *sr.ResponseError
	require.ErrorAs(t, err, &answer)
	return answer.ErrorCode
}

func TestOneSchemaHasOneIDAndGUID(t *testing.T) {
	t.Parallel()
	_, client := serveRegistry(t, "")
	ctx := t.Context()
	first, err := client.CreateSchema(ctx, "a/b", record(fieldA))
	require.NoError(t, err)

	respelled := record("\r\n" + `{ "type": "long", "name": "a" }`)
	again, err := client.CreateSchema(ctx, "a/b", respelled)
	require.NoError(t, err)
	assert.Equal(t, first, again)
	found, err := client.LookupSchema(ctx, "a/b", respelled)
	require.NoError(t, err)
	assert.Equal(t, first, found)
	elsewhere, err := client.CreateSchema(ctx, "c", respelled)
	require.NoError(t, err)
	assert.Equal(t, first.ID, elsewhere.ID)

	byGUID, err := client.SchemaByGUID(ctx, first.GUID)
	require.NoError(t, err)
	assert.Equal(t, record(fieldA), byGUID.Schema)
	text, err := client.SchemaTextByID(ctx, first.ID)
	require.NoError(t, err)
	assert.JSONEq(t, record(fieldA).Schema, text)
	subjects, err := client.Subjects(ctx)
	require.NoError(t, err)
	assert.Equal(t, []string{"a/b", "c"}, subjects)
}

func TestEachLevelIsEnforced(t *testing.T) {
	t.Parallel()
	// The history: b was an optional string, and was then dropped.
	changes := []sr.Schema{
		record(fieldA, `{"name":"c","type":"long","default":0}`), // adds an optional field
		record(fieldA, `{"name":"c","type":"long"}`),             // adds a required field
		record(),                 // drops a required field
		record(fieldA, numericB), // reuses the dropped name
	}
	for level, accepted := range map[sr.CompatibilityLevel][]bool{
		sr.CompatNone:               {true, true, true, true},
		sr.CompatBackward:           {true, false, true, true},
		sr.CompatBackwardTransitive: {true, false, true, false},
		sr.CompatForward:            {true, true, false, true},
		sr.CompatForwardTransitive:  {true, true, false, false},
		sr.CompatFull:               {true, false, false, true},
		sr.CompatFullTransitive:     {true, false, false, false},
	} {
		t.Run(level.String(), func(t *testing.T) {
			t.Parallel()
			_, client := serveRegistry(t, "")
			for i, change := range changes {
				subject := fmt.Sprint("change-", i)
				setLevel(t, client, subject, level)
				for _, earlier := range []sr.Schema{record(fieldA, optionalB), record(fieldA)} {
					_, err := client.CreateSchema(t.Context(), subject, earlier)
					require.NoError(t, err)
				}
				verdict, err := client.CheckCompatibility(t.Context(), subject, -2, change) // -2: all versions
				require.NoError(t, err)
				assert.Equal(t, accepted[i], verdict.Is, subject)

				if _, err = client.CreateSchema(t.Context(), subject, change); accepted[i] {
					assert.NoError(t, err, subject)
				} else {
					assert.Equal(t, 409, codeOf(t, err), subject)
				}
			}
		})
	}
}

func TestRefusalsUseTheRegistrysCodes(t *testing.T) {
	t.Parallel()
	registry, client := serveRegistry(t, "")
	_, err := client.CreateSchema(t.Context(), "s", record(fieldA))
	require.NoError(t, err)

	for _, c := range []struct {
		request, body string
		status, code  int
	}{
		{"GET /subjects/none/versions", "", 404, 40401},
		{"GET /subjects/s/versions/2", "", 404, 40402},
		{"GET /subjects/s/versions/0", "", 422, 42202},
		{"GET /schemas/ids/2", "", 404, 40403},
		{"GET /schemas/guids/unknown", "", 404, 40403},
		{"GET /config/s", "", 404, 40408},
		{"GET /subjects/a%00b/versions", "", 422, 42208},
		{"DELETE /subjects/s", "", 404, 404},
		{"POST /subjects/s", `{"schema":"\"long\""}`, 404, 40403},
		{"PUT /config/s", `{"compatibility":"SOME"}`, 422, 42203},
		{"POST /subjects/s/versions", `{"schema":"{"}`, 422, 42201},
		{"POST /subjects/s/versions", `{"schema":"\"money\""}`, 422, 42201},
		{"POST /subjects/s/versions", `{"schema":"\"long\"","schemaType":"JSON"}`, 422, 42201},
		{"POST /subjects/s/versions", `{"schema":`, 400, 400},
		{"POST /subjects/s/versions", strings.Repeat(" ", MaxRegistryBodyBytes+1), 413, 413},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request, answer := httptest.NewRequest(method, path, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json; charset=utf-8")
		registry.ServeHTTP(answer, request)
		var got refusal
		require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &got), c.request)
		assert.Equal(t, [2]int{c.status, c.code}, [2]int{answer.Code, got.Code}, "%s: %s", c.request, got.Message)
	}
}

func TestAWebFormCannotRegister(t *testing.T) {
	t.Parallel()
	registry, _ := serveRegistry(t, "")
	request := httptest.NewRequest(http.MethodPost, "/subjects/s/versions", strings.NewReader(`{"schema":"\"long\""}`))
	request.Header.Set("Content-Type", "text/plain")
	answer := httptest.NewRecorder()
	registry.ServeHTTP(answer, request)
	assert.Equal(t, 415, answer.Code)
}

func TestConcurrentRegistrationsKeepTheirOwnIDs(t *testing.T) {
	t.Parallel()
	_, client := serveRegistry(t, "")
	var all sync.WaitGroup
	for i := range 20 {
		all.Go(func() {
			schema := record(fmt.Sprintf(`{"name":"f%d","type":"long"}`, i))
			created, err := client.CreateSchema(t.Context(), fmt.Sprint("s", i), schema)
			assert.NoError(t, err)
			assert.Equal(t, schema, created.Schema)
		})
	}
	all.Wait()
}

func TestAFullRegistryRefusesMore(t *testing.T) {
	t.Parallel()
	registry, client := serveRegistry(t, "")
	require.NoError(t, registry.change(func(c *catalog) error {
		for i := len(c.Levels); i < maxEntries; i++ {
			c.Levels[fmt.Sprint(i)] = "NONE"
		}
		return nil
	}))
	_, err := client.CreateSchema(t.Context(), "s", record(fieldA))
	assert.Equal(t, 42205, codeOf(t, err))
}

func TestAnIDThatCannotBeSavedIsNotHandedOut(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, client := serveRegistry(t, dir)
	require.NoError(t, os.Remove(dir))
	_, err := client.CreateSchema(t.Context(), "s", record(fieldA))
	assert.Equal(t, 50001, codeOf(t, err))
	_, err = client.SchemaByID(t.Context(), 1)
	assert.Equal(t, 40403, codeOf(t, err))
}

func TestADamagedFileStopsTheRegistry(t *testing.T) {
	t.Parallel()
	for _, content := range []string{"", "{}", `{"subjects":{"s":[1]},"levels":{"":"NONE"}}`} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "registry.json"), []byte(content), 0o600))
		_, err := NewRegistry(dir)
		assert.ErrorContains(t, err, "is damaged", content)
	}
}

func TestAPrimitiveIsOneSchemaInBothSpellings(t *testing.T) {
	t.Parallel()
	_, client := serveRegistry(t, "")
	first, err := client.CreateSchema(t.Context(), "s", record(`{"name":"a","type":{"type":"long"}}`))
	require.NoError(t, err)
	found, err := client.LookupSchema(t.Context(), "s", record(fieldA))
	require.NoError(t, err)
	assert.Equal(t, first, found)
}

func TestASchemaThatBreaksARuleOfAvroIsRefused(t *testing.T) {
	t.Parallel()
	_, client := serveRegistry(t, "")
	dangling := record(fieldA)
	dangling.References = []sr.SchemaReference{{Name: "T", Subject: "none", Version: 1}}
	for _, schema := range []sr.Schema{
		dangling, record(fieldA, fieldA), record(`{"name":"a-b","type":"long"}`), record(`{"name":"a","type":["long","long"]}`),
		record(`{"name":"a","type":"long","default":null}`), record(`{"name":"a","type":["null","long"],"default":""}`),
		record(`{"name":"a","type":{"type":"enum","name":"E","symbols":["A"],"default":"B"}}`),
		record(`{"name":"a","type":"long","doc":"` + strings.Repeat("d", maxSchemaBytes) + `"}`),
	} {
		_, err := client.CreateSchema(t.Context(), "s", schema)
		assert.Equal(t, 42201, codeOf(t, err), "%.200s", schema.Schema)
	}
}

func TestReferencesSurviveARestartAndCountForCompatibility(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	_, client := serveRegistry(t, dir)
	setLevel(t, client, "t", sr.CompatNone)
	using := func(size int) sr.Schema {
		used, err := client.CreateSchema(ctx, "t", sr.Schema{Schema: fmt.Sprintf(`{"type":"fixed","name":"T","size":%d}`, size)})
		require.NoError(t, err)
		schema := record(`{"name":"a","type":"T"}`, `{"name":"next","type":["null","R"]}`)
		schema.References = []sr.SchemaReference{{Name: "T", Subject: "t", Version: used.Version}}
		return schema
	}
	created, err := client.CreateSchema(ctx, "s", using(1))
	require.NoError(t, err)

	_, client = serveRegistry(t, dir)
	stored, err := client.SchemaByID(ctx, created.ID)
	require.NoError(t, err)
	assert.Equal(t, using(1), stored)
	_, err = client.CreateSchema(ctx, "s", using(2))
	assert.Equal(t, 409, codeOf(t, err))
}

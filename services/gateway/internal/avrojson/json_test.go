package avrojson

import (
	"errors"
	"flag"
	"testing"

	"github.com/iskorotkov/avro/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"example.com/payonce/internal/avrocodec"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
}

const everyAvroType = `{"type":"record","name":"All","namespace":"t","fields":[
	{"name":"null","type":"null","default":null},
	{"name":"flag","type":"boolean","default":true},
	{"name":"int","type":"int","default":-1},
	{"name":"long","type":{"type":"long","logicalType":"timestamp-millis"},"default":2},
	{"name":"float","type":"float","default":0.5},
	{"name":"double","type":"double","default":1},
	{"name":"text","type":"string","default":"[é{"},
	{"name":"bytes","type":"bytes","default":"\u00ff"},
	{"name":"fixed","type":{"type":"fixed","name":"Two","size":2},"default":"a\u0080"},
	{"name":"enum","type":{"type":"enum","name":"Side","symbols":["L","R"]},"default":"R"},
	{"name":"list","type":{"type":"array","items":"long"},"default":[1,2]},
	{"name":"map","type":{"type":"map","values":"Side"},"default":{"a":"L"}},
	{"name":"inner","type":{"type":"record","name":"In","fields":[{"name":"x","type":["null","int"],"default":null}]},"default":{}},
	{"name":"maybe","type":["null","string"],"default":null},
	{"name":"either","type":["long","In","Side"],"default":7}]}`

// idBytes is the length of the magic byte and the schema id.
const idBytes = 5

func versionOf(schema *avrocodec.Schema) *Version {
	return &Version{registered: &avrocodec.Version{ID: 9, Schema: schema}}
}

func versionOfEveryType(t testing.TB) *Version {
	schema, err := avrocodec.Parse(everyAvroType)
	require.NoError(t, err)
	return versionOf(schema)
}

func TestJSONComesBackAsItWentIn(t *testing.T) {
	t.Parallel()
	version := versionOfEveryType(t)
	const full = `{"null":null,"flag":false,"int":-2147483648,"long":9223372036854775807,"float":0.1,"double":"-Infinity",` +
		`"text":"a\"\n€","bytes":"\u0000ÿ","fixed":"ab","enum":"L","list":[],"map":{"a":"R","b":"L"},` +
		`"inner":{"x":{"int":3}},"maybe":{"string":"s"},"either":{"t.In":{"x":null}}}`
	const defaults = `{"null":null,"flag":true,"int":-1,"long":2,"float":0.5,"double":1,` +
		`"text":"[é{","bytes":"ÿ","fixed":"a` + "\u0080" + `","enum":"R","list":[1,2],"map":{"a":"L"},` +
		`"inner":{"x":null},"maybe":{"string":"bare"},"either":{"long":7}}`

	for given, want := range map[string]string{full: full, `{"maybe":"bare"}`: defaults} {
		value, err := version.FromJSON([]byte(given))
		require.NoError(t, err)
		require.Equal(t, []byte{0, 0, 0, 0, 9}, value[:idBytes])
		got, err := toJSON(version.registered.Schema, value[idBytes:])
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
}

func TestARecursiveSchemaConvertsBothWays(t *testing.T) {
	t.Parallel()
	schema, err := avrocodec.Parse(`{"type":"record","name":"Node","fields":[{"name":"next","type":["null","Node"]}]}`)
	require.NoError(t, err)
	const list = `{"next":{"Node":{"next":{"Node":{"next":null}}}}}`
	value, err := versionOf(schema).FromJSON([]byte(list))
	require.NoError(t, err)
	got, err := toJSON(schema, value[idBytes:])
	require.NoError(t, err)
	require.JSONEq(t, list, string(got))
}

func TestAvroFromJSONIsWhatTheLibraryReads(t *testing.T) {
	t.Parallel()
	version := versionOfEveryType(t)
	value, err := version.FromJSON([]byte(`{"int":5,"double":2.5,"list":[3],"maybe":{"string":"s"}}`))
	require.NoError(t, err)
	var got map[string]any
	require.NoError(t, avro.Unmarshal(avro.MustParse(everyAvroType), value[idBytes:], &got))
	require.Subset(t, got, map[string]any{
		"int": 5, "float": float32(0.5), "double": 2.5, "bytes": []byte{0xff}, "enum": "R", "list": []any{int64(3)},
	})
}

func TestJSONThatDoesNotFitNamesItsField(t *testing.T) {
	t.Parallel()
	version := versionOfEveryType(t)
	for given, want := range map[string]string{
		`[]`:                   "must be an object",
		`{"int":1,"int":2}`:    "each name given once",
		`{"int":2147483648}`:   "field int: must be a whole number",
		`{"long":19.99}`:       "field long: must be a whole number",
		`{"long":"1"}`:         "field long: must be a whole number",
		`{"flag":[]}`:          "field flag: must be true or false",
		`{"float":1e39}`:       "field float: must be a number",
		`{"bytes":"€"}`:        "field bytes: must be a string of characters",
		`{"fixed":"abc"}`:      "field fixed: must be a string of 2",
		`{"enum":"X"}`:         "field enum: must be one of L, R",
		`{"list":[1,null]}`:    "field list: item 1: must be a whole number",
		`{"either":7}`:         "long, t.In, t.Side",
		`{"inner":{"typo":1}}`: `field inner: field "typo" is not in the schema`,
	} {
		_, err := version.FromJSON([]byte(given))
		require.ErrorContains(t, err, want, given)
	}
}

func TestDamagedAvroIsRefusedOrConvertedWhole(t *testing.T) {
	t.Parallel()
	version := versionOfEveryType(t)
	whole, err := version.FromJSON([]byte(`{}`))
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		body := append([]byte{}, whole[idBytes:]...)
		body[rapid.IntRange(0, len(body)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		text, err := toJSON(version.registered.Schema, body)
		if err != nil {
			require.ErrorIs(t, err, avrocodec.ErrUndecodable)
			return
		}
		_, err = version.FromJSON(text)
		require.NoError(t, err)
	})
}

// FuzzJSON converts JSON to Avro and back, under any schema.
func FuzzJSON(f *testing.F) {
	f.Add(everyAvroType, `{"maybe":"bare","map":{"a":"R"},"either":{"t.In":{"x":3}},"double":"NaN"}`)
	f.Add(`{"type":"record","name":"L","fields":[{"name":"next","type":["L","null"],"default":null}]}`, `{"next":{"next":{}}}`)
	f.Fuzz(func(t *testing.T, schemaText, given string) {
		schema, err := avrocodec.Parse(schemaText)
		if err != nil {
			return
		}
		require.NoError(t, schema.CanRead(schema))
		version := versionOf(schema)
		value, err := version.FromJSON([]byte(given))
		if err != nil {
			return
		}
		text, err := toJSON(schema, value[idBytes:])
		if errors.Is(err, avrocodec.ErrTooMany) || errors.Is(err, avrocodec.ErrTooLarge) {
			return
		}
		require.NoError(t, err)
		again, err := version.FromJSON(text)
		require.NoError(t, err)
		require.Equal(t, value, again)
	})
}

package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
)

// objects gives the fields of each of the schema's definitions, and a file with
// room for one more field in such an object.
var objects = map[string]struct {
	fields []field
	file   string
}{
	"policy": {new(Policy).fields(), `{"policies": [{"match": "a", %s}]}`},
	"tier":   {new(Tier).fields(), `{"policies": [{"match": "a", "tiers": [{"name": "a", %s}]}]}`},
	"queue":  {new(Queue).fields(), `{"policies": [{"match": "a", "queue": {%s}}]}`},
	"commit": {new(Commit).fields(), `{"policies": [{"match": "a", "commit": {%s}}]}`},
}

func TestSchemaHasTheFieldsOfTheFileAndTheCode(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var root struct {
		object
		Defs map[string]object `json:"$defs"`
	}
	require.NoError(t, json.Unmarshal([]byte(Schema()), &root))
	same := func(o object, fields []field) {
		var names []string
		for _, f := range fields {
			names = append(names, f.name)
		}
		require.ElementsMatch(t, names, slices.Collect(maps.Keys(o.Properties)))
	}
	same(root.object, new(File).fields(new(policyList)))
	same(root.Defs["backend"], new(Backend).fields())
	for _, typ := range []reflect.Type{reflect.TypeFor[Policy](), reflect.TypeFor[Tier](), reflect.TypeFor[Queue](), reflect.TypeFor[Commit]()} {
		name := strings.ToLower(typ.Name())
		same(root.Defs[name], objects[name].fields)
		require.Len(t, objects[name].fields, typ.NumField())
	}
}

func TestSchemaAndParserAgreeOnValues(t *testing.T) {
	parse := func(text string) any {
		doc, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		require.NoError(t, err)
		return doc
	}
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("schema.json", parse(Schema())))
	compiled, err := compiler.Compile("schema.json")
	require.NoError(t, err)
	require.NoError(t, compiled.Validate(parse(sample(t, "full.json"))))

	values := strings.Fields(`"1.5s" "1h30m" "0s" "-1s" "none" "soon" "version" "rowlock" 0 7 -1 1.5 7.0 1e30 true false null [] ["a"] ["a","a"] {}`)
	for _, o := range objects {
		// The first field of a policy and of a tier is in the file already.
		fields := slices.DeleteFunc(slices.Clone(o.fields), func(f field) bool { return f.name == "match" || f.name == "name" })
		for _, f := range append(fields, field{name: "unknown"}) {
			for _, v := range values {
				text := fmt.Sprintf(o.file, fmt.Sprintf("%q: %s", f.name, v))
				_, err := read(text)
				require.Equal(t, err == nil, compiled.Validate(parse(text)) == nil, "%s: %v", text, err)
			}
		}
	}
}

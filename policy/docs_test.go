package policy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheManualHasAValidFileAndTheRealDefaults(t *testing.T) {
	data, err := os.ReadFile("../docs/policies.md")
	require.NoError(t, err)
	manual := string(data)
	mustRead(t, regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(manual)[1])

	for _, f := range new(Policy).fields() {
		require.Regexp(t, "(?m)^\\| `"+f.name+"[`.]", manual)
	}
	defaults := regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| `(\\w+)` \\|").FindAllStringSubmatch(manual, -1)
	require.Len(t, defaults, len(new(Queue).fields())+len(new(Commit).fields())+len(new(Policy).fields())-4, "all but match, tiers and the two groups")
	for _, row := range defaults {
		field := row[1] + ": " + row[2]
		if group, member, nested := strings.Cut(field, "."); nested {
			field = group + ": {" + member + "}"
		}
		require.Equal(t, mustNew(t).Hash(), mustRead(t, "policies: [{match: '*', "+field+"}]").Policies.Hash(), field)
	}
}

package policy

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(text string) (*File, error) { return Read("p.yaml", strings.NewReader(text)) }

func mustRead(t *testing.T, text string) *File {
	t.Helper()
	f, err := read(text)
	require.NoError(t, err)
	return f
}

func sample(t require.TestingT, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(data)
}

func TestFileSaysWhatCodeSays(t *testing.T) {
	want := mustNew(t, everything("account:*"), Policy{Match: "*", Wait: 5 * time.Second},
		Policy{Match: "job:*", Tiers: tiers("redis"), Slice: None, Commit: Commit{Retries: None}})
	for _, path := range []string{"testdata/full.yaml", "testdata/full.json"} {
		got, err := Load(path)
		require.NoError(t, err)
		require.Equal(t, want.Policies(), got.Policies())
	}
	_, err := Load("testdata/missing.yaml")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, name := range []string{"full.yaml", "full.json"} {
		clean := strings.ReplaceAll(sample(t, name), "job:", "任务：")
		replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
		utf16 := func(order unicode.Endianness) string {
			text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(replace("\n", "\r\n"))
			require.NoError(t, err)
			return text
		}
		for variant, text := range map[string]string{
			"BOM":            "\ufeff" + clean,
			"CRLF":           replace("\n", "\r\n"),
			"CR":             replace("\n", "\r"),
			"UTF-16LE":       utf16(unicode.LittleEndian),
			"UTF-16BE":       utf16(unicode.BigEndian),
			"comments":       replace("\n", " # 账户：说明\n"),
			"no last break":  strings.TrimSpace(clean),
			"trailing blank": replace("\n", " \t\n"),
			"markers":        "---\n" + clean + "...\n---\n",
			"letter case":    replace("wait", "Wait", "max_hold", "maxHold", "per_key", "PER-KEY", "rowlock", "RowLock", "true", "True", "none", "None"),
			"floats":         replace("5000", "5000.0", "80000", "8e+04"),
			"spaced units":   replace("500ms", "500 MS"),
			"full width":     replace("500ms", "５００ｍｓ"),
		} {
			f, err := read(text)
			require.NoError(t, err, name, variant)
			require.Equal(t, mustRead(t, clean).Policies.Policies(), f.Policies.Policies(), name, variant)
		}
	}
}

func TestPatternsStayText(t *testing.T) {
	for text, want := range map[string]string{"007": "007", "1.50": "1.50", "on": "on", "2027-01-01": "2027-01-01", `" A "`: " A ", "!!binary /wA=": "\xff\x00"} {
		require.Equal(t, want, mustRead(t, "policies:\n- match: "+text).Policies.For(want).Match)
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	f := mustRead(t, `
policies:
  - &hot {match: a, wait: 1s, lease: 2s, tiers: &both [local, redis]}
  - {<<: *hot, match: b, wait: 3s}
  - {match: c, tiers: *both}`)
	b := f.Policies.For("b")
	require.Equal(t, []time.Duration{3 * time.Second, 2 * time.Second}, []time.Duration{b.Wait, b.Lease})
	require.Len(t, f.Policies.For("c").Tiers, 2)
}

func TestBadFilesAreRefusedWithLineAndText(t *testing.T) {
	const head = "policies:\n  - match: \"a:*\"\n    cache: true\n"
	for _, c := range []struct {
		tail string
		line int
		want []string
	}{
		{"    wiat: 1s", 4, []string{`policy "a:*"`, `unknown field "wiat"`, "match, tiers, wait"}},
		{"    commit:\n      retry: 1", 5, []string{`commit: unknown field "retry"`}},
		{"polices: []", 4, []string{`"polices"`}},
		{"    wait: 500", 4, []string{"wait:", "needs a unit", `"500"`}},
		{"    wait: 1d", 4, []string{"such as", `"1d"`}},
		{"    wait: 0s", 4, []string{"above zero"}},
		{"    wait:", 4, []string{"missing"}},
		{"    wait: [1s]", 4, []string{"single value"}},
		{"    slice: -1ns", 4, []string{"negative", "-1ns"}},
		{"    commit: {retries: -1}", 4, []string{"negative", "-1"}},
		{"    commit: {check: hope}", 4, []string{`"hope"`}},
		{"    queue: {total: 1.5}", 4, []string{"whole number", "1.5"}},
		{"    queue: {total: 5.000}", 4, []string{"whole number", "5.000"}},
		{"    queue: {total: NaN}", 4, []string{"whole number", "NaN"}},
		{"    queue: {total: 1e30}", 4, []string{"up to 2147483647", "1e30"}},
		{"  - match:\u00a0b\n    wait: 1s", 4, []string{"ASCII"}},
		{"    // note\n    wait: 1s", 4, []string{"start a comment with #"}},
		{"    degrade: maybe", 4, []string{"true or false", "maybe"}},
		{"    lease: 0.05s", 4, []string{"too short to renew", `"0.05s"`}},
		{"    tiers:\n      - local\n      - {name: redis, lease: 5ms}", 6, []string{"tiers[1].lease", "5ms"}},
		{"    tiers:\n      - redis\n      - name: redis", 6, []string{`"redis" is named twice`}},
		{"    tiers:\n      - wait: 1s", 5, []string{"needs a name"}},
		{"    tiers: []", 4, []string{"lock nothing"}},
		{"    tiers: local, redis", 4, []string{"a list", "local, redis"}},
		{"    wait: 1s\n    Wait: 2s", 5, []string{`"Wait" is already set on line 4`}},
		{"  - match: a:*", 4, []string{`"a:*"`, "line 2"}},
		{"  - wait: 1s", 4, []string{"needs a pattern"}},
		{"  - match: *", 4, []string{"quote a pattern"}},
		{"  - match: *refund", 4, []string{"quote a pattern"}},
		{"  - match: !a b", 4, []string{"quote a value"}},
		{"  - match: “b:*”", 4, []string{"ASCII", "“b:*”"}},
		{"  - match: \"b:＊\"", 4, []string{"ASCII"}},
		{"  - match：b", 4, []string{"full-width", "match：b"}},
		{"    wait：1s\n    lease: 1s", 4, []string{"full-width", "wait：1s"}},
		{"    commit: {retries: 1，timeout: 1s}", 4, []string{"full-width"}},
		{"\twait: 1s", 4, []string{"not tabs", "wait: 1s"}},
		{"    wait: 1s\n   lease: 1s\n    slice: 1s", 5, []string{"not valid YAML", "lease: 1s"}},
		{"---\npolicies: []", 4, []string{"second document"}},
		{"    # \xd5\xcb\xbb\xa7", 4, []string{"UTF-8"}},
		{"    queue: &q {<<: *q}", 4, []string{"aliases"}},
		{"backends:\n  - {name: a, url: x}\n  - {name: a, url: y}", 6, []string{"named twice"}},
		{"backends:\n  - {name: a}", 5, []string{"name and a url"}},
		{"backends:\n  - {name: local, url: x}", 5, []string{"needs no entry"}},
		{"backends:\n  - {name: a, url: ${URL}}", 5, []string{"quote a URL"}},
	} {
		_, err := read(head + c.tail + "\n")
		for _, want := range append(c.want, fmt.Sprintf("p.yaml:%d: ", c.line)) {
			require.ErrorContains(t, err, want, c.tail)
		}
	}
}

func TestUnconfiguredTierIsPlaced(t *testing.T) {
	s := mustRead(t, sample(t, "full.yaml")).Policies
	require.NoError(t, s.CheckTiers([]string{"redis", "local"}))
	require.EqualError(t, s.CheckTiers([]string{"local", "etcd"}),
		`p.yaml:10: policy "account:*": tiers[1].name: tier "redis" is not configured; the tiers are [local, etcd]`)
}

func TestEmptyAndHugeFilesAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 100 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"": "empty", "# nothing\n---\n": "empty", "policies:\n": "missing", bomb: "aliases",
		"policies: []" + strings.Repeat("\n", MaxFileSize): "larger than 4 MB",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, want)
	}
}

func TestPasswordsReachNoError(t *testing.T) {
	for _, entry := range []string{
		"redis://:hunter2@h", "[redis://:hunter2@h]", "{name: 'redis://:hunter2@h'}", "{'redis://:hunter2@h': a}",
		"{name: a, url: 'redis://:hunter2@h}", "{name: a, url: 'hunter2${'}", "{name: a, url: !!int hunter2}",
		"{name: a, password: hunter2}", "{name: a, password: hunter2]", "{name: a, uri: 'u:hunter2@tcp(h)/db']",
		"url：redis：//h?auth=hunter2", "url: >\n      hunter2\n   x",
		"{name: a, url: x}\npolicies: [{match: a, tiers: ['redis://:hunter2@h']}]",
	} {
		_, err := read("backends:\n  - " + entry + "\n")
		require.Error(t, err, entry)
		require.NotContains(t, fmt.Sprintf("%v %#[1]v", err), "hunter2")
	}
	f := mustRead(t, "backends: [{name: a, url: 'redis://:hunter2@h'}]")
	require.NotContains(t, fmt.Sprintf("%+v %#[1]v", f), "hunter2")
	require.Equal(t, mustNew(t).Hash(), f.Policies.Hash())
}

func TestVariablesInURLs(t *testing.T) {
	const secret = "p@ss/w:r#d?&=+ %41${HOSTS}密"
	t.Setenv("SECRET", secret)
	t.Setenv("HOSTS", "a:1,b:2")
	t.Setenv("WHOLE", "redis://:p%40@h:1/0")
	expand := func(template string) (string, error) {
		return mustRead(t, "backends:\n- name: a\n  url: "+template).Backends[0].URL()
	}
	got, err := expand("redis://${SECRET}:${SECRET}@h:1/0?password=${SECRET}&x=a@b")
	require.NoError(t, err)
	u, err := url.Parse(got)
	require.NoError(t, err)
	password, _ := u.User.Password()
	require.Equal(t, []string{secret, secret, secret, "h:1"}, []string{u.User.Username(), password, u.Query().Get("password"), u.Host})

	for template, want := range map[string]string{"${WHOLE}": "redis://:p%40@h:1/0", "etcd://u:$x@${HOSTS}": "etcd://u:$x@a:1,b:2"} {
		got, err = expand(template)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err = expand("redis://:${SECRET}@${TIERLOCK_UNSET}")
	require.EqualError(t, err, `p.yaml:3: backends[0].url: backend "a": environment variable TIERLOCK_UNSET is not set`)
}

func TestNoFragmentPassesForAWholeFile(t *testing.T) {
	plain := sample(t, "full.yaml")
	for whole, certain := range map[string]bool{plain: false, plain + "...\n": true, sample(t, "full.json"): true} {
		previous := mustRead(t, whole)
		for n := range len(whole) {
			f, err := read(whole[:n])
			if err != nil || f.Policies.Hash() == previous.Policies.Hash() {
				continue
			}
			if doubt, err := f.CheckWhole(previous); err == nil {
				require.True(t, doubt && !certain, whole[:n])
				require.True(t, strings.HasSuffix(strings.TrimRight(whole[:n], " "), "\n"), whole[:n])
			}
		}
		doubt, err := mustRead(t, strings.Replace(whole, "500ms", "1s", 1)).CheckWhole(previous)
		require.NoError(t, err)
		require.False(t, doubt)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample(f, "full.yaml"))
	f.Add(sample(f, "full.json"))
	f.Add("policies: [&a {match: a, tiers: &t [x]}, {<<: [*a], match: b, tiers: *t}]\n...\n")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := read(text)
		if err != nil {
			var refusal *Error
			require.ErrorAs(t, err, &refusal)
			require.Equal(t, "p.yaml", refusal.File)
			return
		}
		require.Equal(t, file.Policies.Policies(), mustNew(t, file.Policies.Policies()...).Policies())
	})
}

package redis

import "strings"

const (
	// reserved is part of the name of all helper data. Where a lock's name has it too,
	// it becomes escaped, which no helper's name goes on with.
	reserved = "#tierlock:"
	escaped  = reserved + "="
)

// names lays out the keys and channels under one prefix.
type names struct{ prefix string }

func escape(s string) string { return strings.ReplaceAll(s, reserved, escaped) }

func (n names) lock(key string) string { return escape(n.prefix + key) }

func (n names) helper(name string) string { return escape(n.prefix) + reserved + name }

func (n names) mark(key string) string { return n.helper("mark:" + escape(key)) }

// channel returns where the client with the given id is woken. That of the empty id
// carries news for all.
func (n names) channel(client string) string { return n.helper("wake:" + client) }

// state returns the name of a server's state, in two parts. Between them goes a number,
// the hash tag that puts it on one node of a cluster.
func (n names) state() (before, after string) {
	if strings.Contains(n.prefix, "{") { // only the first brace counts
		return "{", "}" + n.helper("state")
	}
	return n.helper("state{"), "}"
}

// key is the inverse of lock. It reports false for the name of anything else.
func (n names) key(name string) (string, bool) {
	key, ok := strings.CutPrefix(strings.ReplaceAll(name, escaped, reserved), n.prefix)
	return key, ok && key != "" && n.lock(key) == name
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// pattern returns the SCAN pattern for the locks whose keys start with prefix.
func (n names) pattern(prefix string) string { return globEscaper.Replace(n.lock(prefix)) + "*" }

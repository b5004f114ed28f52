package policy

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A field ties a name in the file to the function that stores its value.
type field struct {
	name string
	read reader
}

// A reader stores a value of the file.
type reader func(value) *Error

func (f *File) decode(root value) error {
	var list policyList
	if err := object(f.fields(&list))(root); err != nil {
		return err
	}
	var err error
	f.Policies, err = build(list.policies, list.place)
	return err
}

func (f *File) fields(list *policyList) []field {
	return []field{
		{"$schema", text(new(string))},
		{"backends", sequence(f.addBackend)},
		{"policies", func(v value) *Error {
			f.shape.hasPolicies = true
			return sequence(list.add)(v)
		}},
	}
}

func (p *Policy) fields() []field {
	return []field{
		{"match", pattern(&p.Match)},
		{"tiers", func(v value) *Error {
			p.Tiers = []Tier{}
			return sequence(p.addTier)(v)
		}},
		{"wait", duration(&p.Wait)},
		{"lease", duration(&p.Lease)},
		{"slice", orNone(&p.Slice, duration)},
		{"max_hold", orNone(&p.MaxHold, duration)},
		{"cache", toggle(&p.Cache)},
		{"degrade", toggle(&p.Degrade)},
		{"queue", object(p.Queue.fields())},
		{"commit", object(p.Commit.fields())},
	}
}

func (t *Tier) fields() []field {
	return []field{
		{"name", text(&t.Name)},
		{"wait", duration(&t.Wait)},
		{"lease", duration(&t.Lease)},
	}
}

func (q *Queue) fields() []field {
	return []field{
		{"per_key", count(&q.PerKey)},
		{"total", count(&q.Total)},
	}
}

func (c *Commit) fields() []field {
	return []field{
		{"check", scalar(func(v value) *Error {
			c.Check = Check(v.word())
			return nil
		})},
		{"timeout", duration(&c.Timeout)},
		{"retries", orNone(&c.Retries, count)},
		{"backoff", orNone(&c.Backoff, duration)},
		{"max_group", count(&c.MaxGroup)},
	}
}

// addTier reads a tier, which may be just its name.
func (p *Policy) addTier(v value) *Error {
	var t Tier
	read := object(t.fields())
	if v.node.Kind == yaml.ScalarNode {
		v, read = v.child("name", v.node), text(&t.Name)
	}
	err := read(v)
	p.Tiers = append(p.Tiers, t)
	return err
}

// A policyList is a file's policies, with the nodes that their fields came from.
type policyList struct {
	policies []Policy
	sources  []value
}

func (l *policyList) add(v value) *Error {
	var p Policy
	v.at.Field = ""
	v.seen = map[string]*yaml.Node{"": v.node}
	if err := object(p.fields())(v); err != nil {
		err.Match = p.Match
		return err
	}
	l.policies, l.sources = append(l.policies, p), append(l.sources, v)
	return nil
}

// place finds a field of the i-th policy or, if it is missing, what should hold it.
func (l *policyList) place(i int, field string) Error {
	v := l.sources[i]
	v.at.Match, v.at.Field = l.policies[i].Match, field
	for v.seen[field] == nil {
		field = field[:max(0, strings.LastIndexByte(field, '.'))]
	}
	v.node = v.seen[field]
	return v.place()
}

// A value is a node of the file, and the way to it.
type value struct {
	node *yaml.Node
	at   Error
	// seen collects the nodes of one policy by field.
	seen map[string]*yaml.Node
}

// child returns the value of one of v's fields, or of an index in brackets.
func (v value) child(name string, n *yaml.Node) value {
	if v.at.Field != "" && !strings.HasPrefix(name, "[") {
		name = "." + name
	}
	v.node, v.at.Field = resolve(n), v.at.Field+name
	if v.seen != nil {
		v.seen[v.at.Field] = v.node
	}
	return v
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (v value) place() Error {
	v.at.Line, v.at.Text = v.node.Line, excerpt(v.node.Value)
	return v.at
}

func (v value) refuse(format string, args ...any) *Error { return v.place().because(format, args...) }

func (v value) expect(kind yaml.Kind, what string) *Error {
	switch tag := v.node.ShortTag(); {
	case tag == nullTag:
		return v.refuse("the value is missing; expected %s", what)
	case !strings.HasPrefix(tag, "!!"):
		return v.refuse("expected %s; quote a value that starts with !", what)
	case v.node.Kind != kind:
		return v.refuse("expected %s%s", what, slip(v.node.Value))
	}
	return nil
}

func sequence(item reader) reader {
	return func(v value) *Error {
		if err := v.expect(yaml.SequenceNode, "a list"); err != nil {
			return err
		}
		for i, n := range v.node.Content {
			if err := item(v.child(fmt.Sprintf("[%d]", i), n)); err != nil {
				return err
			}
		}
		return nil
	}
}

// object reads a mapping of the given fields, in their order here.
func object(fields []field) reader {
	return func(v value) *Error {
		nodes := make([]*yaml.Node, len(fields))
		refusal := v.collect(fields, nodes)
		for i, n := range nodes {
			// What was found is read even so, for the refusal to name its policy.
			if n != nil {
				if err := fields[i].read(v.child(fields[i].name, n)); err != nil {
					return err
				}
			}
		}
		return refusal
	}
}

// collect puts each field's node in its place in nodes, unless that is taken. So a
// mapping's own fields win over those that it merges with "<<", and earlier merges
// over later ones.
func (v value) collect(fields []field, nodes []*yaml.Node) *Error {
	if v.node.Kind != yaml.MappingNode {
		return v.expect(yaml.MappingNode, "the fields "+names(fields))
	}
	var merges []*yaml.Node
	lines := make([]int, len(fields))
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, n := value{node: resolve(pair[0]), at: v.at}, resolve(pair[1])
		if key.node.ShortTag() == "!!merge" {
			if n.Kind == yaml.SequenceNode {
				merges = append(merges, n.Content...)
			} else {
				merges = append(merges, n)
			}
			continue
		}
		name := separators.Replace(key.word())
		i := slices.IndexFunc(fields, func(f field) bool { return separators.Replace(f.name) == name })
		switch {
		case i < 0:
			return key.refuse("unknown field %q%s; the fields here are %s", excerpt(key.node.Value), slip(key.node.Value), names(fields))
		case lines[i] > 0:
			return key.refuse("field %q is already set on line %d", key.node.Value, lines[i])
		case nodes[i] == nil:
			nodes[i] = n
		}
		lines[i] = key.node.Line
	}
	for _, n := range merges {
		v.node = resolve(n)
		if err := v.collect(fields, nodes); err != nil {
			return err
		}
	}
	return nil
}

// separators makes max_hold, max-hold and maxHold one name.
var separators = strings.NewReplacer("_", "", "-", "")

func names(fields []field) string {
	var names []string
	for _, f := range fields {
		if f.name != "$schema" {
			names = append(names, f.name)
		}
	}
	return strings.Join(names, ", ")
}

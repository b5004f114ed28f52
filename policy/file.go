package policy

import (
	_ "embed"
	"fmt"
	"io"
	"os"
)

// MaxFileSize is the size of the largest policy file, in bytes.
const MaxFileSize = 4 << 20

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of a policy file, for editors.
func Schema() string { return schema }

// A File is the content of a policy file.
type File struct {
	Policies *Set
	// Backends are in the file's order, which is their default order as tiers.
	Backends []Backend

	name  string
	shape shape
}

// Load reads the policies of a YAML or JSON file. A fault in its content is an [*Error].
func Load(path string) (*Set, error) {
	f, err := LoadFile(path)
	if err != nil {
		return nil, err
	}
	return f.Policies, nil
}

// LoadFile is [Load], but returns the file's backends too.
func LoadFile(path string) (*File, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("policy file: %w", err)
	}
	defer r.Close()
	return Read(path, r)
}

// Read is [LoadFile] for content from elsewhere. Errors call it by the given name.
func Read(name string, r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("policy file: %w", err)
	}
	if len(data) > MaxFileSize {
		return nil, Error{File: name}.because("the file is larger than %d MB", MaxFileSize>>20)
	}
	root, shape, refusal := parseYAML(name, data)
	if refusal != nil {
		return nil, refusal
	}
	f := &File{name: name, shape: shape}
	if err := f.decode(value{node: root, at: Error{File: name}}); err != nil {
		return nil, err
	}
	return f, nil
}

// shape holds the signs by which to tell whether a file was written to its end.
type shape struct {
	size, lines int
	// sealed says that no shorter start of the file would have passed for all of it:
	// it is in braces, as JSON is, or closes with YAML's end marker.
	sealed      bool
	endsInBreak bool
	hasPolicies bool
}

// CheckWhole looks for signs that f, which is to replace previous, was cut short:
// most beginnings of a YAML file are valid YAML. It returns an [*Error] if f lacks an
// ending that previous had. It reports doubt if f may as well be an edit as a
// fragment, in which case it is wise to see whether the file still grows.
func (f *File) CheckWhole(previous *File) (doubt bool, err error) {
	now, before := f.shape, previous.shape
	at := Error{File: f.name, Line: now.lines}
	switch {
	case now.sealed:
		return false, nil
	case before.sealed:
		return false, at.because(`the file looks half-written: unlike the one in force, it does not show where it ends; close it with a line "..."`)
	case before.hasPolicies && !now.hasPolicies:
		return false, at.because(`the file looks half-written: it has no policies; if that is meant, write "policies: []"`)
	case before.endsInBreak && !now.endsInBreak && now.size < before.size:
		return false, at.because("the file looks half-written: it has shrunk, and stops in mid-line; if it is whole, end it with a line break")
	}
	return !now.endsInBreak || now.lines < before.lines, nil
}

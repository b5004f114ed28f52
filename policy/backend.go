package policy

import (
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// A Backend is a lock service that a file names.
type Backend struct {
	// Name is what policies call its tier.
	Name string

	// template is a function so that printing a Backend never shows a password.
	template func() string
	at       Error
}

var (
	backendName = regexp.MustCompile(`^[\pL\pN_.-]+$`)
	variable    = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)
)

func (b *Backend) fields() []field {
	return []field{
		{"name", scalar(func(v value) *Error {
			if b.Name = v.node.Value; !backendName.MatchString(b.Name) {
				return v.refuse("a name is made of letters, digits, dots, dashes and underscores")
			}
			return nil
		})},
		{"url", func(v value) *Error {
			var template string
			err := text(&template)(v)
			if err == nil && strings.Contains(variable.ReplaceAllString(template, ""), "${") {
				err = v.refuse("a variable is written ${NAME}, in letters, digits and underscores")
			}
			if err != nil {
				err.Text = ""
			}
			b.template = func() string { return strings.TrimSpace(template) }
			b.at = v.at
			b.at.Line = v.node.Line
			return err
		}},
	}
}

func (f *File) addBackend(v value) *Error {
	var b Backend
	if err := object(b.fields())(v); err != nil {
		return err
	}
	switch {
	case b.Name == "" || b.template == nil:
		return v.refuse("a backend needs a name and a url")
	case b.Name == "local":
		return v.refuse(`"local" is the tier inside the process, and needs no entry`)
	case slices.ContainsFunc(f.Backends, func(other Backend) bool { return other.Name == b.Name }):
		return v.refuse("backend %q is named twice", b.Name)
	case len(f.Backends) == maxTiers:
		return v.refuse("there are more than %d backends", maxTiers)
	}
	f.Backends = append(f.Backends, b)
	return nil
}

// URL returns the backend's URL, with each ${NAME} replaced from the environment.
// A value in the user, the password or the query is percent-encoded, so it may hold
// any character. An unset variable is an [*Error].
func (b Backend) URL() (string, error) {
	template := b.template()
	address, _, _ := strings.Cut(template, "?")
	scheme, host := strings.Index(address, "://"), strings.LastIndexByte(address, '@')

	var out strings.Builder
	done := 0
	for _, at := range variable.FindAllStringSubmatchIndex(template, -1) {
		name := template[at[2]:at[3]]
		v, ok := os.LookupEnv(name)
		if !ok {
			return "", b.Refuse("environment variable " + name + " is not set")
		}
		if scheme < at[0] && at[0] < host || at[0] > len(address) {
			v = strings.ReplaceAll(url.QueryEscape(v), "+", "%20")
		}
		out.WriteString(template[done:at[0]] + v)
		done = at[1]
	}
	return out.String() + template[done:], nil
}

// Refuse returns an [*Error] that points at the backend's URL, without showing it.
func (b Backend) Refuse(reason string) error {
	return b.at.because("backend %q: %s", b.Name, reason)
}

// Equal reports whether two files spell a backend's name and URL alike.
func (b Backend) Equal(other Backend) bool {
	return b.Name == other.Name && b.template() == other.template()
}

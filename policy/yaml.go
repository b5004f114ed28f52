package policy

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parseYAML returns the root of the file's one document. Its aliases are safe to follow.
func parseYAML(name string, data []byte) (*yaml.Node, shape, *Error) {
	at := Error{File: name}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, shape{}, at.because("%v", err)
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			at.Line = i + 1
			return nil, shape{}, at.because("the text is not in UTF-8; save the file in that encoding")
		}
	}

	documents, err := documents(text)
	switch {
	case err != nil:
		return nil, shape{}, syntaxError(at, lines, err)
	case len(documents) == 0:
		return nil, shape{}, at.because(`the file is empty; for the defaults, write "policies: []"`)
	case len(documents) > 1:
		at.Line = documents[1].Line
		return nil, shape{}, at.because(`a second document starts here; remove the "---" and keep one list of policies`)
	}
	root := documents[0].Content[0]
	if alias := (expansion{}).oversize(root); alias != nil {
		at.Line = alias.Line
		return nil, shape{}, at.because("aliases make the file larger than %d MB", MaxFileSize>>20)
	}

	s := shape{size: len(text), lines: len(lines), sealed: root.Style&yaml.FlowStyle != 0 || endMarked(lines)}
	if s.endsInBreak = strings.TrimSpace(lines[len(lines)-1]) == ""; s.endsInBreak {
		s.lines--
	}
	return root, s, nil
}

const nullTag = "!!null"

// documents returns the documents of text that are not empty.
func documents(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		document := new(yaml.Node)
		switch err := decoder.Decode(document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		case document.Content[0].ShortTag() != nullTag:
			documents = append(documents, document)
		}
	}
}

// endMarked reports whether YAML's end marker follows the last content.
func endMarked(lines []string) bool {
	for _, line := range slices.Backward(lines) {
		content, _, _ := strings.Cut(line, "#")
		if content = strings.TrimRight(content, " \t"); content != "" {
			return content == "..."
		}
	}
	return false
}

// An expansion holds the sizes of anchored nodes with their aliases written out.
type expansion map[*yaml.Node]int

// oversize returns the node at which root, written out, outgrows the largest
// file. It visits each node once, however often it is referred to.
func (sizes expansion) oversize(root *yaml.Node) *yaml.Node {
	total := 0
	var walk func(n *yaml.Node) *yaml.Node
	walk = func(n *yaml.Node) *yaml.Node {
		start := total
		if n.Anchor != "" {
			// An alias inside its own anchor is endless.
			sizes[n] = MaxFileSize + 1
			defer func() { sizes[n] = total - start }()
		}
		if total += max(1, len(n.Value)) + sizes[n.Alias]; total > MaxFileSize {
			return n
		}
		for _, child := range n.Content {
			if culprit := walk(child); culprit != nil {
				return culprit
			}
		}
		return nil
	}
	return walk(root)
}

var (
	yamlPrefix  = regexp.MustCompile(`^yaml: (line \d+: )?`)
	properColon = regexp.MustCompile(`:(\s|$)`)
)

// slips are the usual reasons why a line that was typed by hand is not YAML.
var slips = []struct {
	sign   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`^\s*(//|/\*)`), "start a comment with #"},
	{regexp.MustCompile(`^ *\t\s*[^\s"{}\[\]]`), "indent with spaces, not tabs"}, // JSON may have them
	{regexp.MustCompile(`^[^#"']*[：，－［］｛｝“”‘’＃\x{3000}\x{a0}]`), "use ASCII punctuation and spaces, not full-width or typographic ones"},
	{regexp.MustCompile(`^[^#]*match: +\*`), "quote a pattern that starts with *"},
	{regexp.MustCompile(`^[^#]*\{[^"']*\$\{`), "quote a URL that holds ${…}"},
}

// slip returns advice on text, to follow a reason, or "".
func slip(text string) string {
	for _, s := range slips {
		if s.sign.MatchString(text) {
			return "; " + s.advice
		}
	}
	return ""
}

func syntaxError(at Error, lines []string, err error) *Error {
	// The parser names no line, or the one on which the enclosing block began. The
	// fault is where the shortest start of the file ends that fails in the same way.
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, early := documents(strings.Join(lines[:i+1], "\n") + "\n")
		return early != nil && early.Error() == err.Error()
	})
	// A line without a proper colon comes to light only on the next.
	if i > 0 && slip(lines[i]) == "" && !properColon.MatchString(lines[i-1]) && slip(lines[i-1]) != "" {
		i--
	}
	at.Line, at.Text = i+1, excerpt(lines[i])
	return at.because("not valid YAML: %s%s", yamlPrefix.ReplaceAllString(err.Error(), ""), slip(lines[i]))
}

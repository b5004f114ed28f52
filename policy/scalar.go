package policy

import (
	"math"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/width"
)

// word returns the value without what never matters in a name or a quantity:
// letter case, character width and spaces.
func (v value) word() string {
	return strings.Join(strings.Fields(strings.ToLower(width.Fold.String(v.node.Value))), "")
}

// scalar passes on single values that are not empty.
func scalar(read reader) reader {
	return func(v value) *Error {
		if err := v.expect(yaml.ScalarNode, "a single value"); err != nil {
			return err
		}
		if v.node.Value == "" {
			return v.refuse("the value is empty")
		}
		return read(v)
	}
}

func text(s *string) reader {
	return scalar(func(v value) *Error {
		if v.node.Decode(s) != nil {
			// YAML's own message would quote the value, which may be a URL.
			return v.refuse("the value does not fit its tag %s", v.node.ShortTag())
		}
		return nil
	})
}

// pattern refuses what an input method or a word processor makes of quotes and
// stars. It would be a valid pattern that matches nothing.
func pattern(s *string) reader {
	return scalar(func(v value) *Error {
		if strings.Contains(v.node.Value, "＊") || v.node.Style == 0 && strings.IndexAny(v.node.Value, "“”‘’＂＇") == 0 {
			return v.refuse("use ASCII quotes and stars, not full-width or typographic ones")
		}
		return text(s)(v)
	})
}

func duration(d *time.Duration) reader {
	return scalar(func(v value) *Error {
		var err error
		if *d, err = time.ParseDuration(v.word()); err == nil {
			return v.aboveZero(int64(*d))
		}
		if _, err := strconv.ParseFloat(v.word(), 64); err == nil {
			return v.refuse("a duration needs a unit: us, ms, s, m or h")
		}
		return v.refuse("expected a duration such as 500ms, 2s or 1h30m%s", slip(v.node.Value))
	})
}

func count(n *int) reader {
	return scalar(func(v value) *Error {
		// Programs that write JSON spell whole numbers as 5000.0 and 1e+06 too. A number
		// such as 5.000 is refused, because in much of the world it means five thousand.
		number, err := strconv.ParseFloat(strings.ReplaceAll(v.word(), "_", ""), 64)
		if err != nil || number != math.Trunc(number) || strings.HasSuffix(v.word(), ".000") {
			return v.refuse("expected a whole number%s", slip(v.node.Value))
		}
		if math.Abs(number) > math.MaxInt32 {
			return v.refuse("expected a whole number up to %d", math.MaxInt32)
		}
		*n = int(number)
		return v.aboveZero(int64(*n))
	})
}

// aboveZero keeps a zero in the file from meaning "inherit", and a -1 from meaning None.
func (v value) aboveZero(n int64) *Error {
	switch {
	case n < 0:
		return v.refuse("the value is negative")
	case n == 0:
		return v.refuse("the value must be above zero; leave the field out to inherit it")
	}
	return nil
}

// orNone is read, but takes "none", "off" and zero for None.
func orNone[T int | time.Duration](target *T, read func(*T) reader) reader {
	return scalar(func(v value) *Error {
		word := v.word()
		if d, err := time.ParseDuration(word); word == "none" || word == "off" || err == nil && d == 0 {
			*target = None
			return nil
		}
		return read(target)(v)
	})
}

func toggle(s *Switch) reader {
	return scalar(func(v value) *Error {
		switch v.word() {
		case "true", "on", "yes":
			*s = On
		case "false", "off", "no":
			*s = Off
		default:
			return v.refuse("expected true or false")
		}
		return nil
	})
}

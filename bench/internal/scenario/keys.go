package scenario

import (
	"math/rand/v2"
	"strconv"
)

// KeyNames holds the names of all keys end to end, so that naming one allocates
// nothing and the collector has nothing to scan.
type KeyNames string

const (
	keyPrefix = "key"
	firstKey  = 1_000_000 // gives every name seven digits
	// KeyLength is the length of every name.
	KeyLength = len(keyPrefix) + 7
)

// KeyNames names the population of s.
func (s Scenario) KeyNames() KeyNames {
	n := s.Population()
	names := make([]byte, 0, n*KeyLength)
	for i := range n {
		names = strconv.AppendInt(append(names, keyPrefix...), int64(firstKey+i), 10)
	}
	return KeyNames(names)
}

// At returns the name of the key with the given index.
func (names KeyNames) At(i int) string { return string(names[i*KeyLength:][:KeyLength]) }

// KeyStream returns the keys for the given one of so many sources of calls. Every
// contender gets the same streams.
func (s Scenario) KeyStream(source, sources int) func() int {
	switch s.Keys {
	case Zipf:
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(source))), 1.1, 1, uint64(s.Population()-1))
		return func() int { return int(zipf.Uint64()) }
	case Distinct:
		own, last := s.Population()/sources, -1
		return func() int {
			if last++; last == own {
				last = 0
			}
			return source*own + last
		}
	default:
		return func() int { return 0 }
	}
}

package tiered

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
)

var notInOwner = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// owners makes owner ids of the form serial.random.pid.host. The first two parts
// make an id unique. The others tell an operator where its holder runs.
type owners struct {
	suffix string
	serial atomic.Uint64
}

func ownerSuffix() string {
	host, _ := os.Hostname() // it only labels, so an empty one will do
	return fmt.Sprintf(".%.12s.%d.%.40s", rand.Text(), os.Getpid(), notInOwner.ReplaceAllString(host, "_"))
}

func (o *owners) next() string {
	var buf [MaxOwnerLen]byte
	return string(append(strconv.AppendUint(buf[:0], o.serial.Add(1), 36), o.suffix...))
}

// ParseOwner returns the host and the process that made an owner id. It reports
// false for an id that other software stored.
func ParseOwner(owner string) (host string, pid int, ok bool) {
	parts := strings.SplitN(owner, ".", 4)
	if len(parts) < 4 || len(parts[1]) != 12 {
		return "", 0, false
	}
	pid, err := strconv.Atoi(parts[2])
	if err != nil {
		return "", 0, false
	}
	return parts[3], pid, true
}

package redis

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	// quietLimit is the silence after which a subscription is pinged, and after as much
	// again given up. go-redis would keep a dead one until TCP does.
	quietLimit = 2 * time.Second

	minResubscribe = 10 * time.Millisecond
	maxResubscribe = 500 * time.Millisecond
)

// listen keeps a subscription to the conn's channels until the conn is closed.
func (c *conn) listen() {
	for wait := time.Duration(0); c.sleep(wait, nil); {
		subscribed, err := c.subscribe()
		switch {
		case subscribed:
			wait = minResubscribe
			c.poke() // The server may have been replaced.
		case goredis.HasErrorPrefix(err, "NOPERM"):
			wait = heartbeat
		default:
			wait = min(max(2*wait, minResubscribe), maxResubscribe)
		}
	}
}

// subscribe passes on messages until the subscription fails, and reports whether it had begun.
func (c *conn) subscribe() (subscribed bool, err error) {
	sub := c.client.Subscribe(c.life, c.channel, c.channel+c.id)
	defer sub.Close()
	// go-redis reads without regard to a context.
	defer context.AfterFunc(c.life, func() { _ = sub.Close() })()

	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(c.life, quietLimit)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			pinged, err = true, sub.Ping(c.life)
		} else {
			pinged = false
		}
		if err != nil {
			return subscribed, err
		}
		switch m := received.(type) {
		case *goredis.Subscription:
			if m.Count == 2 { // Anything may have been missed until now.
				subscribed = true
				c.hints.WakeAll()
				c.poke()
			}
		case *goredis.Message:
			if m.Channel == c.channel {
				c.hear(m.Payload)
				continue
			}
			for owner := range strings.FieldsSeq(m.Payload) {
				c.hints.Wake(owner)
			}
		}
	}
}

// hear acts on news from join.lua.
func (c *conn) hear(news string) {
	switch fields := strings.Fields(news); {
	case news == "!": // An epoch has begun.
		c.poke()
	case news == "*": // A pause is over.
		c.hints.WakeAll()
	case strings.HasPrefix(news, "+") && len(fields) == 3:
		for _, n := range c.allNodes() {
			n.enter(fields[0][1:], number(fields[1]), number(fields[2]))
		}
	case strings.HasPrefix(news, "-"):
		for _, n := range c.allNodes() {
			n.strike(news[1:])
		}
	}
}

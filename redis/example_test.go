package redis_test

import (
	"context"
	"fmt"
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/tiered"
)

func ExampleNew() {
	client := goredis.NewClient(&goredis.Options{Addr: "localhost:6379"})
	defer client.Close()

	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), redis.New(client, redis.Prefix("shop:"))}})
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()

	// While the function runs, Redis has the key shop:order:42.
	err = p.Do(context.Background(), "order:42", func(ctx context.Context) error {
		fmt.Println("token", tiered.FromContext(ctx).Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleOpen() {
	tier, err := redis.Open("redis+sentinel://:secret@s1,s2,s3/mymaster", redis.Name("redis-eu"))
	fmt.Println(tier.Name(), err)

	_, err = redis.Open("redis+redlock://:secret@r1,r2")
	fmt.Println(err)
	// Output:
	// redis-eu <nil>
	// redis: a Redlock needs three servers or more, and has 2
}

package testserver_test

import (
	"fmt"
	"log"

	"github.com/tierlock/tierlock/internal/testserver"
)

// A Redis that keeps nothing on disk forgets its locks in a crash.
func ExampleStartRedis() {
	server, err := testserver.StartRedis(testserver.RedisConfig{})
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Stop()

	fmt.Println(server.Do("SET", "order:42", "held"))
	fmt.Println(server.Restart())
	fmt.Println(server.Do("EXISTS", "order:42"))
}

package netfault_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/tierlock/tierlock/internal/netfault"
)

// The server has done the work, and the client cannot know.
func ExampleProxy_DropReply() {
	var payments atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { payments.Add(1) }))
	defer server.Close()
	proxy, err := netfault.Listen(server.Listener.Addr().String())
	if err != nil {
		log.Print(err)
		return
	}
	defer proxy.Close()

	proxy.DropReply(netfault.Contains("POST /pay"))
	resp, err := http.Post("http://"+proxy.Addr()+"/pay", "", nil)
	if err == nil {
		resp.Body.Close()
	}
	fmt.Println("failed:", err != nil, "payments:", payments.Load())
	// Output: failed: true payments: 1
}

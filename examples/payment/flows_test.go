package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/examples/payment/api"
	"github.com/tierlock/tierlock/examples/payment/gateway"
	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/testserver"
)

// Each flow is tried through HTTP on each database, and the books are audited afterwards.
func TestFlows(t *testing.T) {
	t.Parallel()
	for name, servers := range map[string]func(*testing.T) (db, redis string){
		"SQLite":      func(t *testing.T) (string, string) { return sqliteDB(t), "" },
		"MySQL+Redis": func(t *testing.T) (string, string) { return mysqlDB(t), privateRedis(t).URL() },
		"PostgreSQL":  func(t *testing.T) (string, string) { return testserver.SharedPostgres(t).Fresh(t).URL(), "" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, redis := servers(t)
			args := []string{"-db", db, "-redis", redis, "-policy", patientPolicy(t), "-settle-every", "300ms", "-gateway-delay", "1ms", "-gateway-failures", "0"}
			in := startInstance(t, args...)
			t.Run("Accounts", in.testAccounts)
			t.Run("Payments", in.testPayments)
			t.Run("Transfers", in.testTransfers)
			t.Run("Checkout", in.testCheckout)
			t.Run("Refunds", in.testRefunds)
			t.Run("Captures", in.testCaptures)
			t.Run("Sale", in.testSale)
			t.Run("BadRequests", in.testBadRequests)
			in.stop(t)

			plain := startInstance(t, append(args, "-plain")...)
			t.Run("PlainPayments", plain.testPayments)
			plain.stop(t)
			requireBalanced(t, db)
		})
	}
}

// open opens an account that no other test has.
func (in *instance) open(t *testing.T, balance int64) (id string) {
	t.Helper()
	id = rand.Text()
	in.post(t, http.StatusCreated, "/accounts", "", fmt.Sprintf(`{"id":%q,"balance":%d}`, id, balance))
	return id
}

// race sends n requests at once, and counts the statuses.
func (in *instance) race(t *testing.T, n int, path, key string, body func(i int) string) map[int]int {
	t.Helper()
	var (
		wg       sync.WaitGroup
		mu       sync.Mutex
		statuses = make(map[int]int)
	)
	for i := range n {
		wg.Go(func() {
			r, err := in.send(t.Context(), http.MethodPost, path, key, body(i))
			assert.NoError(t, err)
			mu.Lock()
			defer mu.Unlock()
			statuses[r.status]++
		})
	}
	wg.Wait()
	return statuses
}

func amount(account string, n int64) string {
	return fmt.Sprintf(`{"account":%q,"amount":%d}`, account, n)
}

func (in *instance) testAccounts(t *testing.T) {
	first := in.post(t, http.StatusCreated, "/accounts", "open", `{"id":"bob","balance":100}`)
	assert.JSONEq(t, `{"id":"bob","balance":100}`, first.body)
	in.post(t, http.StatusCreated, "/payments", "", amount("bob", 1))
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/accounts", "open", "\ufeff{\"balance\":100,\r\n\"id\":\"bob\"}").body)
	in.post(t, http.StatusConflict, "/accounts", "", `{"id":"bob","balance":5}`)
	in.post(t, http.StatusCreated, "/accounts", "", `{"id":"Bob"}`)
	in.post(t, http.StatusCreated, "/accounts", "", `{"id":7,"balance":7}`)
	assert.Equal(t, []int64{99, 0, 7}, []int64{in.balance(t, "bob"), in.balance(t, "Bob"), in.balance(t, "7")})

	assert.Equal(t, map[int]int{201: 1, 409: 7}, in.race(t, 8, "/accounts", "", func(int) string { return `{"id":"eve","balance":3}` }))
}

func (in *instance) testPayments(t *testing.T) {
	id := in.open(t, 100)
	first := in.post(t, http.StatusCreated, "/payments", "", amount(id, 60))
	assert.JSONEq(t, fmt.Sprintf(`{"id":%q,"account":%q,"amount":60,"balance":40}`, first.text("id"), id), first.body)
	key := first.header.Get(api.KeyHeader)
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/payments", key, amount(id, 60)).body)
	assert.Equal(t, "key_reused", in.post(t, http.StatusUnprocessableEntity, "/payments", key, amount(id, 1)).text("code"))
	in.post(t, http.StatusUnprocessableEntity, "/payments", key, amount(in.open(t, 100), 60))
	in.post(t, http.StatusPaymentRequired, "/payments", "", amount(id, 41))
	in.post(t, http.StatusNotFound, "/payments", "", amount("nobody", 1))

	ten := func(int) string { return amount(id, 10) }
	assert.Equal(t, map[int]int{201: 8}, in.race(t, 8, "/payments", id, ten))
	assert.Equal(t, map[int]int{201: 3, 402: 9}, in.race(t, 12, "/payments", "", ten))
	assert.Zero(t, in.balance(t, id))
}

func (in *instance) testTransfers(t *testing.T) {
	a, b, full := in.open(t, 100), in.open(t, 100), in.open(t, shop.MaxMoney)
	transfer := func(from, to string, n int) string {
		return fmt.Sprintf(`{"from":%q,"to":%q,"amount":%d}`, from, to, n)
	}
	first := in.post(t, http.StatusCreated, "/transfers", a, transfer(a, b, 30))
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/transfers", a, transfer(a, b, 30)).body)
	in.post(t, http.StatusPaymentRequired, "/transfers", "", transfer(a, b, 71))
	assert.Equal(t, "account:nobody: not found", in.post(t, http.StatusNotFound, "/transfers", "", transfer(a, "nobody", 1)).text("error"))
	in.post(t, http.StatusBadRequest, "/transfers", "", transfer(a, a, 1))
	assert.Equal(t, "overflow", in.post(t, http.StatusUnprocessableEntity, "/transfers", "", transfer(a, full, 1)).text("code"))

	ways := []string{transfer(a, b, 2), transfer(b, a, 1)}
	assert.Equal(t, map[int]int{201: 20}, in.race(t, 20, "/transfers", "", func(i int) string { return ways[i%2] }))
	assert.Equal(t, []int64{60, 140}, []int64{in.balance(t, a), in.balance(t, b)})
}

func (in *instance) testCheckout(t *testing.T) {
	id := in.open(t, 1000)
	in.post(t, http.StatusCreated, "/products", "", `{"sku":"tea","price":100,"stock":50}`)
	in.post(t, http.StatusCreated, "/products", "", `{"sku":"cup","price":30,"stock":4}`)
	in.post(t, http.StatusCreated, "/products", "", fmt.Sprintf(`{"sku":"moon","price":%d,"stock":5000}`, shop.MaxMoney))
	in.post(t, http.StatusConflict, "/products", "", `{"sku":"tea","price":1,"stock":1}`)
	cart := func(cups int, sku string, n int) string {
		return fmt.Sprintf(`{"account":%q,"items":[{"sku":"cup","quantity":%d},{"sku":%q,"quantity":%d}]}`, id, cups, sku, n)
	}

	assert.Contains(t, in.post(t, http.StatusConflict, "/orders", "", cart(1, "tea", 51)).text("error"), "50 of tea left")
	in.post(t, http.StatusPaymentRequired, "/orders", "", cart(1, "tea", 10))
	in.post(t, http.StatusNotFound, "/orders", "", cart(1, "milk", 1))
	in.post(t, http.StatusUnprocessableEntity, "/orders", "", cart(1, "moon", 2048))
	in.post(t, http.StatusBadRequest, "/orders", "", cart(1, "cup", 1))
	in.post(t, http.StatusBadRequest, "/orders", "", cart(-1, "tea", 1))
	assert.JSONEq(t, `{"sku":"cup","price":30,"stock":4}`, in.get(t, http.StatusOK, "/products/cup").body)

	first := in.post(t, http.StatusCreated, "/orders", id, cart(2, "tea", 3))
	const lines = `"total":360,"lines":[{"sku":"cup","quantity":2,"price":30},{"sku":"tea","quantity":3,"price":100}]`
	assert.Contains(t, first.body, lines)
	assert.Equal(t, map[int]int{201: 2, 409: 4}, in.race(t, 6, "/orders", "", func(int) string { return cart(1, "tea", 1) }))
	assert.EqualValues(t, 1000-360-2*130, in.balance(t, id))

	in.await(t, "/orders/"+first.text("id"), `"settlement":`)
	settled := in.get(t, http.StatusOK, "/orders/"+first.text("id"))
	assert.Contains(t, settled.body, lines)
	assert.Contains(t, in.get(t, http.StatusOK, "/settlements").body, settled.text("settlement"))
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/orders", id, cart(2, "tea", 3)).body)
}

func (in *instance) testRefunds(t *testing.T) {
	id := in.open(t, 100)
	payment := in.post(t, http.StatusCreated, "/payments", "", amount(id, 50)).text("id")
	refund := func(payment string, n int) string { return fmt.Sprintf(`{"payment":%q,"amount":%d}`, payment, n) }
	first := in.post(t, http.StatusCreated, "/refunds", id, refund(payment, 15))
	in.post(t, http.StatusNotFound, "/refunds", "", refund(first.text("id"), 1))

	assert.Equal(t, map[int]int{201: 3, 422: 5}, in.race(t, 8, "/refunds", "", func(int) string { return refund(payment, 10) }))
	assert.Contains(t, in.post(t, http.StatusUnprocessableEntity, "/refunds", "", refund(payment, 6)).text("error"), "5 is left")
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/refunds", id, refund(payment, 15)).body)
	assert.EqualValues(t, 95, in.balance(t, id))
}

func (in *instance) testCaptures(t *testing.T) {
	id := in.open(t, 0)
	assert.Equal(t, map[int]int{201: 4}, in.race(t, 4, "/captures", id, func(int) string { return amount(id, 70) }))
	repeat := in.post(t, http.StatusCreated, "/captures", id, amount(id, 70))
	assert.Equal(t, "captured", in.get(t, http.StatusOK, "/captures/"+repeat.text("id")).text("status"))
	in.post(t, http.StatusUnprocessableEntity, "/payments", id, amount(id, 70))
	assert.Equal(t, "declined", in.post(t, http.StatusPaymentRequired, "/captures", "", amount(id, gateway.Limit+1)).text("code"))
	in.post(t, http.StatusNotFound, "/captures", "", amount("nobody", 1))
	in.post(t, http.StatusUnprocessableEntity, "/captures", "", amount(in.open(t, shop.MaxMoney), 1))
	assert.EqualValues(t, 70, in.balance(t, id))
}

func (in *instance) testSale(t *testing.T) {
	id := in.open(t, 1000)
	purchase := func(account string) string { return fmt.Sprintf(`{"sale":"drop","account":%q}`, account) }
	in.post(t, http.StatusNotFound, "/purchases", "", purchase(id))
	for range 2 {
		in.post(t, http.StatusCreated, "/sales", "drop", `{"id":"drop","price":10,"quantity":5}`)
	}
	in.post(t, http.StatusConflict, "/sales", "", `{"id":"drop","price":10,"quantity":5}`)
	in.post(t, http.StatusPaymentRequired, "/purchases", "", purchase(in.open(t, 9)))
	assert.JSONEq(t, `{"id":"drop","price":10,"quantity":5,"left":5}`, in.get(t, http.StatusOK, "/sales/drop").body)

	first := in.post(t, http.StatusCreated, "/purchases", id, purchase(id))
	assert.Equal(t, map[int]int{201: 4, 409: 4}, in.race(t, 8, "/purchases", "", func(int) string { return purchase(id) }))
	assert.Equal(t, first.body, in.post(t, http.StatusCreated, "/purchases", id, purchase(id)).body)
	assert.EqualValues(t, 950, in.balance(t, id))
}

func (in *instance) testBadRequests(t *testing.T) {
	id := in.open(t, 100)
	withAmount := func(text string) string { return fmt.Sprintf(`{"account":%q,"amount":%s}`, id, text) }
	for body, want := range map[string]string{
		withAmount("0"):                    "amount must be from 1",
		withAmount("-5"):                   "amount must be from 1",
		withAmount("null"):                 "amount must be from 1",
		withAmount("9223372036854775807"):  "amount must be from 1",
		withAmount("9223372036854775808"):  "amount must be a whole number",
		withAmount("1.5"):                  "amount must be a whole number",
		withAmount(`"5"`):                  "amount must be a whole number",
		withAmount(`1,"amuont":2`):         `unknown field "amuont"`,
		withAmount("1") + "}":              "goes on",
		amount("a' OR '1'='1", 1):          "account must have",
		amount("..", 1):                    "account must have",
		amount(strings.Repeat("x", 65), 1): "account must have",
		`{"account":1.5,"amount":1}`:       "account cannot be a JSON number",
		`{"amount":1}`:                     "account must have",
		`{"account":`:                      "unexpected EOF",
		`[]`:                               "must be a JSON object",
		``:                                 "must be a JSON object",
	} {
		assert.Contains(t, in.post(t, http.StatusBadRequest, "/payments", "", body).text("error"), want, body)
	}
	in.post(t, http.StatusRequestEntityTooLarge, "/payments", "", amount(id, 1)+strings.Repeat(" ", 64<<10))
	in.post(t, http.StatusBadRequest, "/payments", strings.Repeat("k", 129), amount(id, 1))
	in.post(t, http.StatusBadRequest, "/accounts", "", `{"id":"debtor","balance":-1}`)
	in.post(t, http.StatusBadRequest, "/orders", "", fmt.Sprintf(`{"account":%q,"items":[]}`, id))
	in.get(t, http.StatusNotFound, "/accounts/nobody")
	in.get(t, http.StatusBadRequest, "/accounts/%00%ff")
	in.get(t, http.StatusMethodNotAllowed, "/payments")
	require.EqualValues(t, 100, in.balance(t, id))

	// Any bytes that a header can carry make a key.
	in.post(t, http.StatusCreated, "/payments", "'\"\\%\xff", amount(id, 1))
}

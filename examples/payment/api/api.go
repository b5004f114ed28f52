// Package api serves a shop over HTTP, in JSON.
package api

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strings"

	"github.com/tierlock/tierlock/examples/payment/shop"
)

const (
	// KeyHeader names a request. A repeat under the same key gets the first response.
	KeyHeader = "Idempotency-Key"

	maxKeyLen = 128
	maxBody   = 64 << 10
)

// A Flow changes the shop, once for each key.
type Flow[Request, Response any] func(ctx context.Context, key string, req Request) (Response, error)

// New returns the shop's routes. Payments go to pay, which is one of s.Pay and s.PayPlain.
func New(s *shop.Shop, pay Flow[shop.Payment, shop.Receipt]) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /accounts", post(s.OpenAccount))
	mux.Handle("GET /accounts/{id}", get(s.Account))
	mux.Handle("POST /payments", post(pay))
	mux.Handle("POST /transfers", post(s.Transfer))
	mux.Handle("POST /refunds", post(s.Refund))
	mux.Handle("POST /products", post(s.AddProduct))
	mux.Handle("GET /products/{id}", get(s.Product))
	mux.Handle("POST /orders", post(s.Checkout))
	mux.Handle("GET /orders/{id}", get(s.Order))
	mux.Handle("POST /captures", post(s.StartCapture))
	mux.Handle("GET /captures/{id}", get(s.Capture))
	mux.Handle("POST /sales", post(s.StartSale))
	mux.Handle("GET /sales/{id}", get(s.Sale))
	mux.Handle("POST /purchases", post(s.Buy))
	mux.HandleFunc("GET /settlements", func(w http.ResponseWriter, r *http.Request) {
		settlements, err := s.Settlements(r.Context())
		reply(w, r, http.StatusOK, settlements, err)
	})
	return mux
}

func get[Response any](find func(context.Context, shop.ID) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		found, err := find(r.Context(), shop.ID(r.PathValue("id")))
		reply(w, r, http.StatusOK, found, err)
	}
}

func post[Request, Response any](flow Flow[Request, Response]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var req Request
		key, err := requestKey(r)
		if err == nil {
			w.Header().Set(KeyHeader, key)
			err = decode(http.MaxBytesReader(w, r.Body, maxBody), &req)
		}
		if err != nil {
			fail(w, r, err)
			return
		}
		response, err := flow(r.Context(), key, req)
		status := http.StatusCreated
		if c, ok := any(response).(shop.Capture); ok && c.Status == shop.Pending {
			status = http.StatusAccepted
		}
		reply(w, r, status, response, err)
	}
}

// requestKey makes up a key if the client sent none. The response carries it, so that
// even such a client can safely repeat a request whose outcome is unknown.
func requestKey(r *http.Request) (string, error) {
	switch keys := r.Header.Values(KeyHeader); {
	case len(keys) == 0:
		return rand.Text(), nil
	case len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxKeyLen:
		return "", fmt.Errorf("%w: %s must be given once, with 1 to %d bytes", shop.ErrInvalid, KeyHeader, maxKeyLen)
	default:
		return keys[0], nil
	}
}

// decode reads one JSON object. A field that req lacks is refused, since it is more likely
// misspelt than meant to be ignored.
func decode(body io.Reader, req any) error {
	text, err := io.ReadAll(body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errTooLarge
	} else if err != nil {
		return fmt.Errorf("%w: the body was cut short", shop.ErrInvalid)
	}
	d := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	d.DisallowUnknownFields()
	err = d.Decode(req)
	wrongType, _ := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case wrongType != nil && wrongType.Type == reflect.TypeFor[shop.Money]():
		return fmt.Errorf("%w: %s must be a whole number of minor units, up to %d", shop.ErrInvalid, wrongType.Field, shop.MaxMoney)
	case wrongType != nil && wrongType.Field != "":
		return fmt.Errorf("%w: %s cannot be a JSON %s", shop.ErrInvalid, wrongType.Field, wrongType.Value)
	case wrongType != nil || errors.Is(err, io.EOF):
		return fmt.Errorf("%w: the body must be a JSON object", shop.ErrInvalid)
	case err != nil:
		return fmt.Errorf("%w: %s", shop.ErrInvalid, strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: the body goes on after its JSON object", shop.ErrInvalid)
	}
	return nil
}

func reply(w http.ResponseWriter, r *http.Request, status int, body any, err error) {
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		slog.DebugContext(r.Context(), "response was not delivered", "error", err)
	}
}

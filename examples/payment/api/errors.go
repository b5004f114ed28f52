package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/tiered"
)

var errTooLarge = fmt.Errorf("the body is larger than %d bytes", maxBody)

// A Problem is the body of every error response.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"error"`
}

// answers maps errors to responses. The first match counts.
var answers = []struct {
	err    error
	status int
	code   string
}{
	// Refusals: the same request would be refused again.
	{shop.ErrInvalid, http.StatusBadRequest, "invalid_request"},
	{errTooLarge, http.StatusRequestEntityTooLarge, "body_too_large"},
	{dbversion.ErrNotFound, http.StatusNotFound, "not_found"},
	{dbversion.ErrIDReused, http.StatusUnprocessableEntity, "key_reused"},
	{shop.ErrInsufficientFunds, http.StatusPaymentRequired, "insufficient_funds"},
	{shop.ErrDeclined, http.StatusPaymentRequired, "declined"},
	{shop.ErrExists, http.StatusConflict, "exists"},
	{dbversion.ErrSoldOut, http.StatusConflict, "sold_out"},
	{shop.ErrOverflow, http.StatusUnprocessableEntity, "overflow"},
	{shop.ErrRefundTooLarge, http.StatusUnprocessableEntity, "refund_too_large"},

	// The request may have been applied. Repeating it under its key tells.
	{dbversion.ErrOutcomeUnknown, http.StatusGatewayTimeout, "outcome_unknown"},

	// The request was not applied, and may succeed later.
	{tiered.ErrOverloaded, http.StatusTooManyRequests, "overloaded"},
	{tiered.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
	{tiered.ErrTimeout, http.StatusServiceUnavailable, "timeout"},
	{tiered.ErrBusy, http.StatusServiceUnavailable, "busy"},
	{tiered.ErrLost, http.StatusServiceUnavailable, "lock_lost"},
	{tiered.ErrClosed, http.StatusServiceUnavailable, "shutting_down"},
	{dbversion.ErrConflict, http.StatusServiceUnavailable, "conflict"},
	{context.Canceled, http.StatusServiceUnavailable, "cancelled"},
}

// fail answers with the status that fits err. Only a refusal is quoted, because
// other errors name servers and tables.
func fail(w http.ResponseWriter, r *http.Request, err error) {
	status, problem := http.StatusInternalServerError, Problem{"internal", "internal error"}
	for _, a := range answers {
		if errors.Is(err, a.err) {
			status, problem = a.status, Problem{a.code, a.err.Error()}
			break
		}
	}
	if status < http.StatusTooManyRequests {
		problem.Message = refusal(err)
	} else {
		w.Header().Set("Retry-After", "1")
		problem.Message += "; repeat the request with the same " + KeyHeader
	}
	if status == http.StatusInternalServerError {
		slog.ErrorContext(r.Context(), "request failed", "route", r.Pattern, "error", err)
	}
	reply(w, r, status, problem, nil)
}

// refusal leaves out the library's account of tiers, which means nothing to a client.
func refusal(err error) string {
	if e, ok := errors.AsType[*tiered.Error](err); ok {
		return fmt.Sprintf("%s: %v", strings.TrimSuffix(e.Key, ":"), e.Kind)
	}
	return err.Error()
}

package api

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

func TestLibraryErrorsAskForARetryAndHideTheirCause(t *testing.T) {
	for kind, status := range map[error]int{
		tiered.ErrOverloaded:        http.StatusTooManyRequests,
		tiered.ErrTimeout:           http.StatusServiceUnavailable,
		tiered.ErrBusy:              http.StatusServiceUnavailable,
		tiered.ErrUnavailable:       http.StatusServiceUnavailable,
		tiered.ErrLost:              http.StatusServiceUnavailable,
		tiered.ErrClosed:            http.StatusServiceUnavailable,
		dbversion.ErrConflict:       http.StatusServiceUnavailable,
		dbversion.ErrOutcomeUnknown: http.StatusGatewayTimeout,
		errors.New("db.internal"):   http.StatusInternalServerError,
	} {
		w := httptest.NewRecorder()
		post(func(context.Context, string, struct{}) (int, error) {
			return 0, &tiered.Error{Key: "account:7", Kind: kind, Cause: errors.New("dial db.internal")}
		})(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{}")))

		assert.Equal(t, status, w.Code, kind)
		assert.Equal(t, "1", w.Header().Get("Retry-After"), kind)
		assert.NotEmpty(t, w.Header().Get(KeyHeader), kind)
		assert.NotContains(t, w.Body.String(), "db.internal", kind)
	}
}

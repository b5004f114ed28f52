package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/tiered"
)

// The exit codes are those of sysexits.h and of the shell, which few commands use
// for themselves.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 70
	exitNotAcquired = 75
	exitConfig      = 78
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

// An exitError ends the program with a code. Without a cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e *exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprint("exit status ", e.code)
	}
	return e.cause.Error()
}

func exitf(code int, format string, args ...any) error {
	return &exitError{code, fmt.Errorf(format, args...)}
}

// action makes a command of do, and gives its errors an exit code.
func action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := do(cmd.Context(), args); err != nil {
			return &exitError{exitCode(err), cause(err)}
		}
		return nil
	}
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	switch {
	case errors.Is(err, tiered.ErrLost):
		return exitLost
	case errors.Is(err, tiered.ErrUnavailable):
		return exitUnavailable
	case errors.Is(err, tiered.ErrBusy), errors.Is(err, tiered.ErrTimeout), errors.Is(err, errSlotTaken):
		return exitNotAcquired
	case errors.Is(err, tiered.ErrInvalidKey), errors.Is(err, tiered.ErrInvalidOption), errors.Is(err, tiered.ErrCapacity):
		return exitUsage
	}
	return exitFailure
}

func cause(err error) error {
	if exit, ok := errors.AsType[*exitError](err); ok && exit.cause == nil {
		return nil
	}
	return err
}

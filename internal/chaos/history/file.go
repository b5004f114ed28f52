package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
)

const suffix = ".jsonl"

// A Record is one line of a worker's file. One field besides N is set.
type Record struct {
	// N numbers the thing recorded. A later line with the same N replaces this one.
	N        int64
	Hold     *Hold    `json:",omitempty"`
	Attempt  *Attempt `json:",omitempty"`
	Miss     string   `json:",omitempty"`
	Surprise string   `json:",omitempty"`
}

// A Writer appends to one worker's file. It buffers nothing, so a record that has
// been written survives SIGKILL. It is safe for concurrent use.
type Writer struct {
	file *os.File
	last atomic.Int64
}

// Create starts the named worker's file in dir.
func Create(dir, worker string) (*Writer, error) {
	file, err := os.OpenFile(filepath.Join(dir, worker+suffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	return &Writer{file: file}, nil
}

// Write numbers r, unless it has been written before, and appends it. It panics
// if it cannot: a worker that goes on unrecorded would get the library blamed.
func (w *Writer) Write(r *Record) {
	if r.N == 0 {
		r.N = w.last.Add(1)
	}
	if err := json.NewEncoder(w.file).Encode(r); err != nil {
		panic(err)
	}
}

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }

// Read returns the history of all workers that wrote to dir.
func Read(dir string) (History, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return History{}, err
	}
	var h History
	for _, file := range files {
		if filepath.Ext(file.Name()) != suffix {
			continue
		}
		if err := h.read(filepath.Join(dir, file.Name())); err != nil {
			return History{}, fmt.Errorf("%s: %w", file.Name(), err)
		}
	}
	return h, nil
}

func (h *History) read(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	latest := map[int64]Record{}
	whole := data[:bytes.LastIndexByte(data, '\n')+1] // A kill can cut the last line short.
	for line := range bytes.Lines(whole) {
		var r Record
		if err := json.Unmarshal(line, &r); err != nil {
			return err
		}
		latest[r.N] = r
	}
	for _, r := range latest {
		switch {
		case r.Hold != nil:
			h.Holds = append(h.Holds, *r.Hold)
		case r.Attempt != nil:
			h.Attempts = append(h.Attempts, *r.Attempt)
		case r.Surprise != "":
			h.Surprises = append(h.Surprises, r.Surprise)
		default:
			h.Misses++
		}
	}
	return nil
}

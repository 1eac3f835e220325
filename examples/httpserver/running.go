package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"unicode"
	"unicode/utf16"
)

// A runningTask is one entry in the answer to GET /pool/running.
type runningTask struct {
	Name, Tenant string
	Seconds      float64
}

// running lists the tasks that the pool is working on, the longest first.
func (s *service) running(w http.ResponseWriter, _ *http.Request) {
	tasks := []runningTask{}
	for _, task := range s.pool.Running() {
		tenant, _ := tenantOf(task.Context)
		tasks = append(tasks, runningTask{Name: task.Name, Tenant: tenant, Seconds: float64(task.For.Milliseconds()) / 1000})
	}
	writeJSON(w, tasks)
}

// writeJSON answers with a value that may hold a client's text. Neither a browser nor a terminal acts on that text.
func writeJSON(w http.ResponseWriter, value any) {
	encoded, err := json.Marshal(value)
	if err != nil {
		http.Error(w, "internal error", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	fmt.Fprintf(w, "%s\n", escapeUnprintable(string(encoded)))
}

// escapeUnprintable adds to what package json escapes. That covers HTML, but leaves some of a terminal's control
// characters, and those that change the direction of text.
func escapeUnprintable(encoded string) (escaped []byte) {
	for _, r := range encoded {
		if unicode.IsPrint(r) {
			escaped = append(escaped, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

package main

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// busyEvery makes the service fail the first request for every tenth line, so that there is something to retry.
const busyEvery = 10

// facts are what the service knows about a line.
type facts struct {
	Words int    `json:"words"`
	CRC32 string `json:"crc32"`
}

// A service stands in for a remote API. It answers POST /?line=NUMBER with the facts about the request's body.
type service struct {
	*http.Server
	url        string
	turnedAway sync.Map // holds the numbers of the lines whose retry has yet to come
}

func startService() (*service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &service{url: "http://" + listener.Addr().String()}
	s.Server = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	go s.Serve(listener) //nolint:errcheck // If it fails, so do the requests.
	return s, nil
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	number, err := strconv.Atoi(r.URL.Query().Get("line"))
	if err != nil {
		http.Error(w, "line is not a number", http.StatusBadRequest)
		return
	}
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxLineBytes))
	if err != nil {
		http.Error(w, "the body cannot be read", http.StatusBadRequest)
		return
	}
	if _, isRetry := s.turnedAway.LoadAndDelete(number); !isRetry && number%busyEvery == 0 {
		s.turnedAway.Store(number, nil)
		http.Error(w, "busy", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(facts{ // The client sees a failed write as a short reply.
		Words: len(strings.Fields(string(text))),
		CRC32: fmt.Sprintf("%08x", crc32.ChecksumIEEE(text)),
	})
}

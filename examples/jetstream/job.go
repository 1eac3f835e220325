package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A job stands in for real work: it takes some time and logs that it did.
type job struct {
	ID   int           `json:"id"`
	Time time.Duration `json:"time"`
}

// publishJobs adds jobs 1 to n to the queue.
func publishJobs(ctx context.Context, js jetstream.JetStream, n int, each time.Duration) error {
	for id := 1; id <= n; id++ {
		data, err := json.Marshal(job{ID: id, Time: each})
		if err != nil {
			return err
		}
		if _, err := js.Publish(ctx, subject, data); err != nil {
			return fmt.Errorf("publish job %d: %w", id, err)
		}
	}
	return nil
}

func runJob(ctx context.Context, data []byte) error {
	var j job
	if err := json.Unmarshal(data, &j); err != nil {
		return fmt.Errorf("decode job: %w", err)
	}
	slog.Info("started", "job", j.ID)
	select {
	case <-time.After(j.Time):
		slog.Info("finished", "job", j.ID)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

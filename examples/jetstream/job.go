package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A job stands in for real work: it takes some time, may fail, and logs what it did.
type job struct {
	ID       int           `json:"id"`
	Time     time.Duration `json:"time"`
	FailRate float64       `json:"failRate,omitempty"`
}

// publishJobs adds copies of template with the IDs 1 to n to the queue, dealt in turn to that many subjects.
func publishJobs(ctx context.Context, js jetstream.JetStream, n, subjects int, template job) error {
	for i := range n {
		template.ID = i + 1
		data, err := json.Marshal(template)
		if err != nil {
			return err
		}
		subject := subjectPrefix + strconv.Itoa(i%subjects+1)
		if _, err := js.Publish(ctx, subject, data); err != nil {
			return fmt.Errorf("publish job %d to %s: %w", template.ID, subject, err)
		}
	}
	return nil
}

func runJob(ctx context.Context, data []byte) error {
	var j job
	if err := json.Unmarshal(data, &j); err != nil {
		return fmt.Errorf("%w: %w", errBadJob, err)
	}
	slog.Info("started", "job", j.ID)
	if !sleep(ctx, j.Time) {
		return ctx.Err()
	}
	if rand.Float64() < j.FailRate {
		return errors.New("simulated failure")
	}
	slog.Info("finished", "job", j.ID)
	return nil
}

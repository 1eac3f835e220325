package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nats-io/nats.go/jetstream"
)

const maxDeliverAdvisory = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + streamName + "." + consumerName

// strandedJobs are those whose last delivery under MaxDeliver got no answer, as when a process dies.
// The server keeps them in the stream and never delivers them again.
type strandedJobs struct {
	queue *queue

	swept, lastFloor uint64
}

// removeNamed removes the job that an advisory names.
func (s *strandedJobs) removeNamed(ctx context.Context, advisory []byte) error {
	var named struct {
		Seq uint64 `json:"stream_seq"`
	}
	if err := json.Unmarshal(advisory, &named); err != nil {
		return fmt.Errorf("decode advisory: %w", err)
	}
	return s.removeBetween(ctx, named.Seq-1, named.Seq)
}

// sweep removes the jobs whose advisory no process heard. In a work queue,
// they are the ones that are still stored although the consumer has finished with them.
func (s *strandedJobs) sweep(ctx context.Context) error {
	info := s.queue.consumer.CachedInfo()
	if info.Config.MaxDeliver < 1 || !s.inWorkQueue() {
		return nil
	}
	floor := info.AckFloor.Stream
	if info.NumAckPending == 0 {
		floor = info.Delivered.Stream // The ack floor stops in front of a stranded job.
	}
	// An acknowledged job leaves the stream a moment after the floor has passed it, so the sweep stays one round behind.
	upTo := min(floor, s.lastFloor)
	s.lastFloor = floor
	if err := s.removeBetween(ctx, s.swept, upTo); err != nil {
		return err
	}
	s.swept = max(s.swept, upTo)
	return nil
}

// removeBetween reports the consumer's jobs in a range of the stream.
// It deletes them only from a work queue, since other kinds of stream may have other readers.
func (s *strandedJobs) removeBetween(ctx context.Context, after, upTo uint64) error {
	cfg := s.queue.config()
	for _, filter := range filtersOf(cfg) {
		for seq := after; seq < upTo; {
			msg, err := s.queue.stream.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject(filter))
			if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && msg.Sequence > upTo {
				break
			}
			if err != nil {
				return err
			}
			seq = msg.Sequence
			reportTerminated(msg.Subject, seq, msg.Data, fmt.Errorf("past MaxDeliver of %d", cfg.MaxDeliver))
			if !s.inWorkQueue() {
				continue
			}
			if err := s.queue.stream.DeleteMsg(ctx, seq); err != nil {
				slog.Warn("cannot delete the job", "seq", seq, "err", err)
			}
		}
	}
	return nil
}

func (s *strandedJobs) inWorkQueue() bool {
	return s.queue.stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy
}

// filtersOf lists the subjects that belong to a consumer. The rest of the stream may be another's.
func filtersOf(cfg jetstream.ConsumerConfig) []string {
	switch {
	case len(cfg.FilterSubjects) > 0:
		return cfg.FilterSubjects
	case cfg.FilterSubject != "":
		return []string{cfg.FilterSubject}
	}
	return []string{">"}
}

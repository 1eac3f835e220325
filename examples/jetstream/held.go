package main

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A delivery is a message with its position in the stream.
type delivery struct {
	jetstream.Msg
	seq   uint64
	count int // how often the server has delivered it
}

func oldestFirst(a, b delivery) int { return cmp.Compare(a.seq, b.seq) }

// heldJobs are the messages that this process has fetched and still owes the server an answer for.
type heldJobs struct {
	queue *queue

	mu    sync.Mutex
	bySeq map[uint64]delivery
}

// add holds msgs and returns those that were not held already.
// After an outage the server sends held ones again, and running those twice would break their subject's order.
func (h *heldJobs) add(msgs []jetstream.Msg) (fresh []delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, msg := range msgs {
		meta, err := msg.Metadata()
		if err != nil {
			slog.Warn("ignoring a message that is not from the stream", "err", err)
			continue
		}
		d := delivery{Msg: msg, seq: meta.Sequence.Stream, count: int(meta.NumDelivered)}
		if _, held := h.bySeq[d.seq]; !held {
			fresh = append(fresh, d)
		}
		h.bySeq[d.seq] = d
	}
	return fresh
}

func (h *heldJobs) inOrder() []delivery {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedFunc(maps.Values(h.bySeq), oldestFirst)
}

// keepAlive stops the server from redelivering the held jobs, whether they wait, run or pause, until ctx ends.
func (h *heldJobs) keepAlive(ctx context.Context) {
	period := func() time.Duration {
		cfg := h.queue.config()
		shortest := slices.Min(append([]time.Duration{cfg.AckWait}, cfg.BackOff...))
		return max(shortest/3, time.Millisecond)
	}
	// It wakes more often than a long ack wait needs, in case somebody shortens that.
	for last := time.Now(); sleep(ctx, min(period(), watchInterval)); {
		if time.Since(last) < period() {
			continue
		}
		last = time.Now()
		for _, d := range h.inOrder() {
			// This fails if the job has just been answered, or in an outage, which watch reports.
			_ = d.InProgress()
		}
	}
}

// acknowledge removes a job that has succeeded from the queue.
func (h *heldJobs) acknowledge(ctx context.Context, d delivery) {
	h.release(d, d.DoubleAck(context.WithoutCancel(ctx)))
}

// terminate removes a job that will never succeed from the queue.
func (h *heldJobs) terminate(d delivery, cause error) {
	reportTerminated(d.Subject(), d.seq, d.Data(), cause)
	h.release(d, d.Term())
}

// reportTerminated comes before the job leaves the stream, and has what it takes to publish the job again.
func reportTerminated(subject string, seq uint64, data []byte, cause error) {
	slog.Error("terminated", "subject", subject, "seq", seq, "data", data, "err", cause)
}

// giveBack returns all held jobs to the queue. It goes oldest first, so that the copies it publishes are in order.
func (h *heldJobs) giveBack(ctx context.Context) {
	maxDeliver := h.queue.config().MaxDeliver
	for _, d := range h.inOrder() {
		if maxDeliver > 0 && d.count >= maxDeliver {
			h.release(d, h.republish(ctx, d))
		} else {
			h.release(d, d.Nak())
		}
	}
}

// republish replaces a job that the server would not deliver again with a copy at the end of the queue.
func (h *heldJobs) republish(ctx context.Context, d delivery) error {
	// The server's own headers stay behind, since Nats-Msg-Id would have the copy dropped as a duplicate.
	header := maps.Clone(d.Headers())
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
	if _, err := h.queue.js.PublishMsg(ctx, &nats.Msg{Subject: d.Subject(), Header: header, Data: d.Data()}); err != nil {
		return err
	}
	return d.Ack()
}

// release lets go of a job even if the answer failed, so that the server's ack wait takes over.
func (h *heldJobs) release(d delivery, answerErr error) {
	if answerErr != nil {
		slog.Warn("cannot answer the server, so the job stays in the stream", "seq", d.seq, "err", answerErr)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.bySeq, d.seq)
}

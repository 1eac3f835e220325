package main

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests run the program on servers, streams and consumers that somebody else has set up.

func TestRunsEveryJobWithinTheServersLimits(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		server   server.JSLimitOpts
		account  server.JetStreamAccountLimits
		consumer *jetstream.ConsumerConfig // nil has the program create it
	}{
		"MaxRequestBatch":   {consumer: &jetstream.ConsumerConfig{MaxRequestBatch: 5}},
		"MaxRequestExpires": {consumer: &jetstream.ConsumerConfig{MaxRequestExpires: 200 * time.Millisecond}},
		"MaxAckPending":     {consumer: &jetstream.ConsumerConfig{MaxAckPending: 1}},
		"max_request_batch": {server: server.JSLimitOpts{MaxRequestBatch: 5}},
		"max_bytes_required": {account: server.JetStreamAccountLimits{
			MaxBytesRequired: true, MaxMemory: -1, MaxStore: -1, MaxStreams: 1, MaxConsumers: 1, MaxAckPending: 3,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newTestServer(t, tc.server)
			if tc.account.MaxBytesRequired {
				limits := map[string]server.JetStreamAccountLimits{"": tc.account}
				require.NoError(t, q.server.GlobalAccount().UpdateJetStreamLimits(limits))
			}
			q.createStream(jetstream.WorkQueuePolicy)
			if tc.consumer != nil {
				q.configure(*tc.consumer)
			}
			q.publishJobs(10, job{})

			p := start(t, "-url", q.url, "-queue", "8")
			q.awaitEmpty()
			q.awaitFetches(1)
			p.terminate()

			assert.Len(t, p.jobs("finished"), 10)
			assert.NotContains(t, p.log(), "WARN")
		})
	}
}

func TestFollowsLimitsThatChangeWhileItRuns(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	p := start(t, "-url", q.url, "-queue", "8")
	q.awaitFetches(1)

	q.configure(jetstream.ConsumerConfig{AckWait: never, MaxRequestBatch: 2, MaxRequestExpires: 200 * time.Millisecond})
	q.publishJobs(10, job{})

	q.awaitEmpty()
	assert.Len(t, p.jobs("finished"), 10)
}

func TestRefusesAConsumerThatWouldLoseOrWithholdJobs(t *testing.T) {
	t.Parallel()
	for setting, cfg := range map[string]jetstream.ConsumerConfig{
		"AckPolicy":      {AckPolicy: jetstream.AckAllPolicy},
		"HeadersOnly":    {HeadersOnly: true},
		"PriorityGroups": {PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"near"}},
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			q := newTestServer(t, server.JSLimitOpts{})
			q.createStream(jetstream.LimitsPolicy)
			q.configure(cfg)
			q.publishJobs(1, job{})

			start(t, "-url", q.url).awaitFailure(setting)

			assert.Zero(t, q.deliveries())
		})
	}
}

func TestTerminatesAndReportsAJobThatCannotBeDecoded(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	q.publish("1 is not JSON")
	q.publishJobs(1, job{}) // It has the same subject.

	p := start(t, "-url", q.url)
	q.awaitEmpty()

	assert.Contains(t, p.log(), `ERROR terminated subject=jobs.1 seq=1 data="1 is not JSON" err="attempt 1: bad job: `)
	assert.Equal(t, []int{1}, p.jobs("finished"))
}

func TestTerminatesAndReportsAJobThatFailsMaxDeliverTimes(t *testing.T) {
	t.Parallel()
	q := newTestQueueWith(t, jetstream.ConsumerConfig{AckWait: never, MaxDeliver: 3})
	q.publishJobs(1, job{FailRate: 1})

	p := start(t, "-url", q.url, "-retry", "1ms")
	q.awaitEmpty()

	assert.Equal(t, []int{1, 1, 1}, p.jobs("started"))
	assert.Regexp(t, `ERROR terminated subject=jobs.1 seq=1 data=.+ err="attempt 3: simulated failure"`, p.log())
}

func TestRemovesAndReportsAJobThatIsStrandedWhileTheQueueIsBusy(t *testing.T) {
	t.Parallel()
	for retention, left := range map[jetstream.RetentionPolicy]int{jetstream.WorkQueuePolicy: 1, jetstream.LimitsPolicy: 3} {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			q := newTestServer(t, server.JSLimitOpts{})
			q.createStream(retention)
			q.configure(jetstream.ConsumerConfig{AckWait: never, MaxDeliver: 1})
			q.publishJobs(3, job{Time: never})
			first, second := q.fetchAsAnotherProcess(), q.fetchAsAnotherProcess()
			p := start(t, "-url", q.url)
			await(t, "an advisory to have a listener", func() bool {
				return q.server.GlobalAccount().SubscriptionInterest(maxDeliverAdvisory)
			})
			q.awaitDeliveries(3)

			require.NoError(t, first.Nak())
			require.NoError(t, second.Nak())

			await(t, "both reports", func() bool { return strings.Count(p.log(), "terminated") == 2 })
			await(t, "only a work queue to drop them", func() bool { return q.stored() == left })
			assert.Regexp(t, `ERROR terminated subject=jobs.1 seq=1 data=.+ err="past MaxDeliver of 1"`, p.log())
		})
	}
}

func TestRemovesAndReportsOnlyItsOwnJobsThatWereStrandedBeforeItStarted(t *testing.T) {
	t.Parallel()
	q := newTestQueueWith(t, jetstream.ConsumerConfig{AckWait: 10 * time.Millisecond, MaxDeliver: 1, FilterSubject: "jobs.1"})
	q.publish("2 is for another consumer", "1 is stranded")
	q.fetchAsAnotherProcess()
	await(t, "the server to give up", func() bool { return q.source().CachedInfo().NumAckPending == 0 })

	p := start(t, "-url", q.url)
	await(t, "a job to be removed", func() bool { return q.stored() < 2 })
	p.terminate()

	assert.Contains(t, p.log(), `ERROR terminated subject=jobs.1 seq=2 data="1 is stranded" err="past MaxDeliver of 1"`)
	assert.Equal(t, 1, strings.Count(p.log(), "ERROR"))
	assert.Equal(t, 1, q.stored())
}

func TestExitsWithTheCauseWhenTheQueueIsDeleted(t *testing.T) {
	t.Parallel()
	deleteConsumer := func(q *testQueue) error { return q.js.DeleteConsumer(q.t.Context(), streamName, consumerName) }
	deleteStream := func(q *testQueue) error { return q.js.DeleteStream(q.t.Context(), streamName) }
	for name, tc := range map[string]struct {
		jobs   int
		delete func(*testQueue) error
		cause  string
	}{
		"consumer, while idle": {0, deleteConsumer, "consumer (deleted|not found)"},
		"consumer, while full": {3, deleteConsumer, "consumer not found"},
		"stream, while full":   {3, deleteStream, "stream not found"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newTestQueue(t, never)
			q.publishJobs(tc.jobs, job{Time: never})
			p := start(t, "-url", q.url, "-workers", "1", "-queue", "1", "-grace", "0")
			if tc.jobs == 0 {
				q.awaitFetches(1)
			}
			q.awaitDeliveries(tc.jobs)

			require.NoError(t, tc.delete(q))

			p.awaitFailure(tc.cause)
		})
	}
}

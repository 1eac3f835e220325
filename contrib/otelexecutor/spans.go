package otelexecutor

import (
	"context"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/executor/executor"
)

const (
	waitKey    = attribute.Key("executor.task.wait.duration")
	startEvent = "executor.task.start"
)

// spans makes the spans of one pool's tasks.
type spans struct {
	tracer   trace.Tracer
	spanName string
	poolName attribute.KeyValue
	newRoot  bool
}

func newSpans(tracer trace.Tracer, pool string, newRoot bool) *spans {
	return &spans{tracer: tracer, spanName: "task " + pool, poolName: poolNameKey.String(pool), newRoot: newRoot}
}

// spanKey finds a task's span even where another hook has put a span of its own in front.
type spanKey struct{ owner *spans }

func (s *spans) taskStarts(task executor.TaskInfo) context.Context {
	now := time.Now()
	span := s.begin(task, now)
	span.AddEvent(startEvent, trace.WithTimestamp(now))
	return context.WithValue(trace.ContextWithSpan(context.Background(), span), spanKey{s}, span)
}

func (s *spans) taskEnded(task executor.TaskInfo) {
	if span, ok := task.Context.Value(spanKey{s}).(trace.Span); ok {
		end(span, task.Err)
	}
}

func (s *spans) taskDropped(task executor.TaskInfo) {
	end(s.begin(task, time.Now()), task.Err)
}

// begin starts the span of a task whose wait ends now, and dates it back to the submission.
func (s *spans) begin(task executor.TaskInfo, now time.Time) trace.Span {
	submitter := trace.SpanContextFromContext(task.Context)
	opts := []trace.SpanStartOption{
		trace.WithTimestamp(now.Add(-task.Wait)),
		trace.WithAttributes(s.poolName, waitKey.Float64(task.Wait.Seconds())),
	}
	// A tracer may keep the context that it is given. Given the submitter's own, each span of a task
	// that resubmits itself would keep all those before it alive; so pass on only IDs and baggage.
	parent := baggage.ContextWithBaggage(context.Background(), baggage.FromContext(task.Context))
	if !s.newRoot {
		parent = trace.ContextWithSpanContext(parent, submitter)
	} else if submitter.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: submitter}))
	}
	_, span := s.tracer.Start(parent, s.spanName, opts...)
	return span
}

func end(span trace.Span, err error) {
	defer span.End()
	if err != nil && span.IsRecording() {
		span.SetAttributes(errorType(err))
		// An exporter fails the whole batch over one string that is not UTF-8.
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
}

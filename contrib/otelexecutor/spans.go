package otelexecutor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/executor/executor"
)

const (
	waitKey     = attribute.Key("executor.task.wait.duration")
	canceledKey = attribute.Key("executor.task.canceled")
	startEvent  = "executor.task.start"
)

// spans makes the spans of one pool's tasks.
type spans struct {
	tracer   trace.Tracer
	poolName attribute.KeyValue
	newRoot  bool
}

func newSpans(tracer trace.Tracer, pool string, newRoot bool) *spans {
	return &spans{tracer: tracer, poolName: poolNameKey.String(pool), newRoot: newRoot}
}

// spanKey finds a task's span even where another hook has put a span of its own in front.
type spanKey struct{ owner *spans }

func (s *spans) taskStarts(task executor.TaskInfo) context.Context {
	now := time.Now()
	span := s.begin(task, now)
	span.AddEvent(startEvent, trace.WithTimestamp(now))
	values := context.WithValue(context.Background(), spanKey{s}, span)
	if isPlaceholder(span, trace.SpanContextFromContext(task.Context)) {
		return values
	}
	return trace.ContextWithSpan(values, span)
}

// isPlaceholder reports whether span comes from a tracer that is turned off. In the task's context it would hide
// the submitter's span, through which the task adds events and libraries find their tracer.
func isPlaceholder(span trace.Span, submitter trace.SpanContext) bool {
	own := span.SpanContext()
	return !span.IsRecording() && (!own.IsValid() || own.SpanID() == submitter.SpanID())
}

func (s *spans) taskEnded(task executor.TaskInfo) {
	if span, ok := task.Context.Value(spanKey{s}).(trace.Span); ok {
		end(span, task, stoppedOnRequest)
	}
}

func (s *spans) taskDropped(task executor.TaskInfo) {
	end(s.begin(task, time.Now()), task, droppedOnRequest)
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
	_, span := s.tracer.Start(parent, validText(task.Name), opts...)
	return span
}

func end(span trace.Span, task executor.TaskInfo, onRequest func(executor.TaskInfo) bool) {
	defer span.End()
	switch {
	case task.Err == nil || !span.IsRecording():
	case onRequest(task):
		span.SetAttributes(canceledKey.Bool(true))
	default:
		span.SetAttributes(errorType(task.Err))
		span.SetStatus(codes.Error, validText(fmt.Sprint(task.Err))) // Package fmt survives an Error method that panics.
	}
}

// validText mends a user's text, because an exporter fails the whole batch over one string that is not UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

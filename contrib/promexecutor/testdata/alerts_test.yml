# Run with: promtool test rules testdata/alerts_test.yml
# Samples are a minute apart. Each case has pools that must fire and near misses that must not.
rule_files:
  - ../alerts.yml

tests:
  - name: saturation
    interval: 1m
    input_series:
      - {series: 'executor_active_workers{instance="a", pool="full"}', values: 4x11 0x5}
      - {series: 'executor_max_workers{instance="a", pool="full"}', values: 4x17}
      - {series: 'executor_active_workers{instance="a", pool="spare"}', values: 3x17}
      - {series: 'executor_max_workers{instance="a", pool="spare"}', values: 4x17}
      - {series: 'executor_blocked_submitters{instance="a", pool="spare"}', values: 0x17}
      - {series: 'executor_active_workers{instance="a", pool="bursty"}', values: 4x5 1 4x10}
      - {series: 'executor_max_workers{instance="a", pool="bursty"}', values: 4x17}
      - {series: 'executor_blocked_submitters{instance="a", pool="blocking"}', values: 1x11 0x5}
      - {series: 'executor_active_workers{instance="a", pool="adaptive"}', values: 4x17}
      - {series: 'executor_worker_limit{instance="a", pool="adaptive"}', values: 4x17}
      - {series: 'executor_max_workers{instance="a", pool="adaptive"}', values: 10000x17}
      - {series: 'executor_queued_tasks{instance="a", pool="adaptive"}', values: 5x11 0x5}
      - {series: 'executor_active_workers{instance="a", pool="adaptive with no wait"}', values: 4x17}
      - {series: 'executor_worker_limit{instance="a", pool="adaptive with no wait"}', values: 4x17}
      - {series: 'executor_max_workers{instance="a", pool="adaptive with no wait"}', values: 10000x17}
      - {series: 'executor_queued_tasks{instance="a", pool="adaptive with no wait"}', values: 0x17}
    alert_rule_test:
      - {alertname: ExecutorSaturated, eval_time: 9m}
      - alertname: ExecutorSaturated
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: full}
            exp_annotations:
              summary: Pool "full" on a has had no capacity to spare for 10 minutes.
              description: &saturated Raise its maximum size, add instances, or find out why tasks run longer.
          - exp_labels: {severity: warning, instance: a, pool: blocking}
            exp_annotations:
              summary: Pool "blocking" on a has had no capacity to spare for 10 minutes.
              description: *saturated
          - exp_labels: {severity: warning, instance: a, pool: adaptive}
            exp_annotations:
              summary: Pool "adaptive" on a has had no capacity to spare for 10 minutes.
              description: *saturated
      - {alertname: ExecutorSaturated, eval_time: 12m}

  - name: shedding
    interval: 1m
    input_series:
      - {series: 'executor_tasks_accepted_total{instance="a", pool="rejects"}', values: 0+75x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="rejects"}', values: 0+25x15}
      - {series: 'executor_tasks_discarded_total{instance="a", pool="rejects"}', values: 0x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="discards"}', values: 0+100x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="discards"}', values: 0x15}
      - {series: 'executor_tasks_discarded_total{instance="a", pool="discards"}', values: 0+2x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="rarely"}', values: 0+1000x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="rarely"}', values: 0+5x15}
      - {series: 'executor_tasks_discarded_total{instance="a", pool="rarely"}', values: 0x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="one burst"}', values: 0+100x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="one burst"}', values: 0 900x14}
      - {series: 'executor_tasks_discarded_total{instance="a", pool="one burst"}', values: 0x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="unused"}', values: 0x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="unused"}', values: 0x15}
      - {series: 'executor_tasks_discarded_total{instance="a", pool="unused"}', values: 0x15}
    alert_rule_test:
      - {alertname: ExecutorSheddingLoad, eval_time: 10m}
      - alertname: ExecutorSheddingLoad
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: rejects}
            exp_annotations:
              summary: Pool "rejects" on a rejects or discards 25% of its tasks.
              description: &shedding More work arrives than its workers and queue can take, or it has been shut down.
          - exp_labels: {severity: warning, instance: a, pool: discards}
            exp_annotations:
              summary: Pool "discards" on a rejects or discards 2% of its tasks.
              description: *shedding

  - name: long waits
    interval: 1m
    input_series:
      - {series: 'executor_oldest_wait_seconds{instance="a", pool="slow"}', values: 0+60x6 0}
      - {series: 'executor_oldest_wait_seconds{instance="a", pool="steady"}', values: 29x7}
    alert_rule_test:
      - {alertname: ExecutorTasksWaitTooLong, eval_time: 5m}
      - alertname: ExecutorTasksWaitTooLong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: slow}
            exp_annotations:
              summary: A task in pool "slow" on a has waited 6m 0s to start.
              description: The queue is too long for the pool's speed, or tasks of low priority are starving.
      - {alertname: ExecutorTasksWaitTooLong, eval_time: 7m}

  - name: stalls
    interval: 1m
    input_series:
      - {series: 'executor_tasks_completed_total{instance="a", pool="backlog"}', values: 0+10x4 50x11 60}
      - {series: 'executor_queued_tasks{instance="a", pool="backlog"}', values: 3x17}
      - {series: 'executor_tasks_completed_total{instance="a", pool="no queue"}', values: 0+10x4 50x11 60}
      - {series: 'executor_queued_tasks{instance="a", pool="no queue"}', values: 0x17}
      - {series: 'executor_active_workers{instance="a", pool="no queue"}', values: 2x17}
      - {series: 'executor_max_workers{instance="a", pool="no queue"}', values: 2x17}
      - {series: 'executor_tasks_completed_total{instance="a", pool="moving"}', values: 0+1x17}
      - {series: 'executor_queued_tasks{instance="a", pool="moving"}', values: 900x17}
      - {series: 'executor_tasks_completed_total{instance="a", pool="one long task"}', values: 7x17}
      - {series: 'executor_queued_tasks{instance="a", pool="one long task"}', values: 0x17}
      - {series: 'executor_active_workers{instance="a", pool="one long task"}', values: 1x17}
      - {series: 'executor_max_workers{instance="a", pool="one long task"}', values: 2x17}
      - {series: 'executor_tasks_completed_total{instance="a", pool="blocking"}', values: 0+10x4 50x11 60}
      - {series: 'executor_blocked_submitters{instance="a", pool="blocking"}', values: 2x17}
      - {series: 'executor_tasks_completed_total{instance="a", pool="sheds all"}', values: 0+10x4 50x11 60}
      - {series: 'executor_tasks_shed_total{instance="a", pool="sheds all"}', values: 0+10x17}
      - {series: 'executor_blocked_submitters{instance="a", pool="one long task"}', values: 0x17}
      - {series: 'executor_tasks_shed_total{instance="a", pool="one long task"}', values: 3x17}
    alert_rule_test:
      - {alertname: ExecutorStalled, eval_time: 13m}
      - alertname: ExecutorStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pool: backlog}
            exp_annotations:
              summary: Pool "backlog" on a has work but finishes none.
              description: &stalled Pool.Running lists its tasks. In a goroutine profile, the workers of a named pool carry the pprof label "pool".
          - exp_labels: {severity: critical, instance: a, pool: no queue}
            exp_annotations:
              summary: Pool "no queue" on a has work but finishes none.
              description: *stalled
          - exp_labels: {severity: critical, instance: a, pool: blocking}
            exp_annotations:
              summary: Pool "blocking" on a has work but finishes none.
              description: *stalled
          - exp_labels: {severity: critical, instance: a, pool: sheds all}
            exp_annotations:
              summary: Pool "sheds all" on a has work but finishes none.
              description: *stalled
      - {alertname: ExecutorStalled, eval_time: 17m}

  - name: panics
    interval: 1m
    input_series:
      - {series: 'executor_tasks_panicked_total{instance="a", pool="say \"hi\"\n"}', values: 0x2 1x12}
    alert_rule_test:
      - {alertname: ExecutorTaskPanicked, eval_time: 2m}
      - alertname: ExecutorTaskPanicked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: "say \"hi\"\n"}
            exp_annotations:
              summary: A task in pool "say \"hi\"\n" on a panicked.
              description: The pool goes on. Its error handler has the stack, and by default logs it through slog.
      - {alertname: ExecutorTaskPanicked, eval_time: 14m}

  - name: panics that no rise of the counter shows
    interval: 1m
    input_series:
      - {series: 'executor_tasks_panicked_total{instance="a", pool="before the first scrape"}', values: _x20 1x20}
      - {series: 'executor_tasks_panicked_total{instance="a", pool="again after a restart"}', values: 1x40}
      - {series: 'executor_tasks_completed_total{instance="a", pool="again after a restart"}', values: 100+1x19 1+1x20}
      - {series: 'executor_tasks_panicked_total{instance="a", pool="during an outage"}', values: 0x4 stale _x14 1x20}
      - {series: 'executor_tasks_panicked_total{instance="a", pool="long ago"}', values: 1x40}
      - {series: 'executor_tasks_completed_total{instance="a", pool="long ago"}', values: 1+1x40}
      - {series: 'executor_tasks_panicked_total{instance="a", pool="before an outage"}', values: 1x4 stale _x14 1x20}
      - {series: 'executor_tasks_panicked_total{instance="a", pool="before a restart"}', values: 5x19 0x20}
      - {series: 'executor_tasks_completed_total{instance="a", pool="before a restart"}', values: 100+1x19 1+1x20}
    alert_rule_test:
      - {alertname: ExecutorTaskPanicked, eval_time: 19m}
      - alertname: ExecutorTaskPanicked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: before the first scrape}
            exp_annotations:
              summary: A task in pool "before the first scrape" on a panicked.
              description: &panicked The pool goes on. Its error handler has the stack, and by default logs it through slog.
          - exp_labels: {severity: warning, instance: a, pool: again after a restart}
            exp_annotations:
              summary: A task in pool "again after a restart" on a panicked.
              description: *panicked
          - exp_labels: {severity: warning, instance: a, pool: during an outage}
            exp_annotations:
              summary: A task in pool "during an outage" on a panicked.
              description: *panicked
      - {alertname: ExecutorTaskPanicked, eval_time: 31m}

  - name: late tasks
    interval: 1m
    input_series:
      - {series: 'executor_tasks_accepted_total{instance="a", pool="refuses"}', values: 0+75x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="refuses"}', values: 0+25x15}
      - {series: 'executor_tasks_shed_total{instance="a", pool="refuses"}', values: 0+20x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="caller runs"}', values: 0+100x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="caller runs"}', values: 0x15}
      - {series: 'executor_tasks_shed_total{instance="a", pool="caller runs"}', values: 0+2x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="only full"}', values: 0+75x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="only full"}', values: 0+25x15}
      - {series: 'executor_tasks_shed_total{instance="a", pool="only full"}', values: 0x15}
      - {series: 'executor_tasks_accepted_total{instance="a", pool="rarely"}', values: 0+1000x15}
      - {series: 'executor_tasks_rejected_total{instance="a", pool="rarely"}', values: 0+5x15}
      - {series: 'executor_tasks_shed_total{instance="a", pool="rarely"}', values: 0+5x15}
    alert_rule_test:
      - {alertname: ExecutorTasksWouldBeLate, eval_time: 10m}
      - alertname: ExecutorTasksWouldBeLate
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, pool: refuses}
            exp_annotations:
              summary: Pool "refuses" on a sheds 20% of its tasks.
              description: &late The pool expects them to end after their deadlines. Add capacity, or find out why tasks run longer.
          - exp_labels: {severity: info, instance: a, pool: caller runs}
            exp_annotations:
              summary: Pool "caller runs" on a sheds 2% of its tasks.
              description: *late

  - name: failures
    interval: 1m
    input_series:
      - {series: 'executor_tasks_completed_total{instance="a", pool="failing"}', values: 0+100x15}
      - {series: 'executor_tasks_failed_total{instance="a", pool="failing"}', values: 0+25x15}
      - {series: 'executor_tasks_completed_total{instance="a", pool="a few"}', values: 0+100x15}
      - {series: 'executor_tasks_failed_total{instance="a", pool="a few"}', values: 0+9x15}
      - {series: 'executor_tasks_completed_total{instance="a", pool="one burst"}', values: 0+100x15}
      - {series: 'executor_tasks_failed_total{instance="a", pool="one burst"}', values: 0 100x14}
      - {series: 'executor_tasks_completed_total{instance="a", pool="unused"}', values: 0x15}
      - {series: 'executor_tasks_failed_total{instance="a", pool="unused"}', values: 0x15}
    alert_rule_test:
      - {alertname: ExecutorTasksFailing, eval_time: 10m}
      - alertname: ExecutorTasksFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: failing}
            exp_annotations:
              summary: In pool "failing" on a, 25% of the tasks return an error.
              description: Look at what the tasks depend on. Each attempt of a retried task counts.

  - name: long runs
    interval: 1m
    input_series:
      - {series: 'executor_longest_run_seconds{instance="a", pool="hung"}', values: 0+60x6 0}
      - {series: 'executor_longest_run_seconds{instance="a", pool="steady"}', values: 299x7}
    alert_rule_test:
      - {alertname: ExecutorTaskRunsTooLong, eval_time: 5m}
      - alertname: ExecutorTaskRunsTooLong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: hung}
            exp_annotations:
              summary: A task in pool "hung" on a has been running for 6m 0s.
              description: Pool.Running gives its name and its context. The task option Timeout bounds a task that heeds its context.
      - {alertname: ExecutorTaskRunsTooLong, eval_time: 7m}

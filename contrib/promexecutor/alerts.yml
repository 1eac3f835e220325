# Alert rules for pools that promexecutor exports. List this file under rule_files in prometheus.yml.
# The thresholds suit tasks that take seconds at most; raise them for pools of long jobs.
groups:
  - name: executor
    rules:
      # A pool that sizes itself stays below its maximum, and is full only if its limit holds tasks back.
      - alert: ExecutorSaturated
        expr: |
          executor_active_workers >= executor_max_workers
            or (executor_active_workers >= executor_worker_limit and executor_queued_tasks > 0)
            or executor_blocked_submitters > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} has had no capacity to spare for 10 minutes.'
          description: Raise its maximum size, add instances, or find out why tasks run longer.

      # Discarded tasks are among the accepted ones, so the divisor counts each submission once.
      - alert: ExecutorSheddingLoad
        expr: |
          (rate(executor_tasks_rejected_total[5m]) + rate(executor_tasks_discarded_total[5m]))
            / (rate(executor_tasks_rejected_total[5m]) + rate(executor_tasks_accepted_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} rejects or discards {{ humanizePercentage $value }} of its tasks.'
          description: More work arrives than its workers and queue can take, or it has been shut down.

      # This says that deadlines are the reason. It also sees the shed tasks that CallerRuns or Block keeps from being rejected.
      - alert: ExecutorTasksWouldBeLate
        expr: |
          rate(executor_tasks_shed_total[5m])
            / (rate(executor_tasks_rejected_total[5m]) + rate(executor_tasks_accepted_total[5m])) > 0.01
        for: 10m
        labels:
          severity: info
        annotations:
          summary: 'Pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} sheds {{ humanizePercentage $value }} of its tasks.'
          description: The pool expects them to end after their deadlines. Add capacity, or find out why tasks run longer.

      - alert: ExecutorTasksFailing
        expr: rate(executor_tasks_failed_total[5m]) / rate(executor_tasks_completed_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'In pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }}, {{ humanizePercentage $value }} of the tasks return an error.'
          description: Look at what the tasks depend on. Each attempt of a retried task counts.

      - alert: ExecutorTaskRunsTooLong
        expr: executor_longest_run_seconds > 300
        labels:
          severity: warning
        annotations:
          summary: 'A task in pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} has been running for {{ humanizeDuration $value }}.'
          description: Pool.Running gives its name and its context. The task option Timeout bounds a task that heeds its context.

      - alert: ExecutorTasksWaitTooLong
        expr: executor_oldest_wait_seconds > 30
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A task in pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} has waited {{ humanizeDuration $value }} to start.'
          description: The queue is too long for the pool's speed, or tasks of low priority are starving.

      # The later conditions catch a pool whose queue stays empty, because it has none or sheds all that would wait.
      - alert: ExecutorStalled
        expr: |
          increase(executor_tasks_completed_total[5m]) == 0
            and (executor_queued_tasks > 0 or executor_active_workers >= executor_max_workers
              or executor_blocked_submitters > 0 or increase(executor_tasks_shed_total[5m]) > 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} has work but finishes none.'
          description: Pool.Running lists its tasks. In a goroutine profile, the workers of a named pool carry the pprof label "pool".

      # A rise needs a sample from before the panic. The second condition catches a panic before the first scrape or
      # in a gap between scrapes. The third catches one after a restart, which may leave the count as it was.
      - alert: ExecutorTaskPanicked
        expr: |
          increase(executor_tasks_panicked_total[10m]) > 0
            or (executor_tasks_panicked_total > 0
              unless executor_tasks_panicked_total == last_over_time(executor_tasks_panicked_total[1h] offset 10m))
            or (executor_tasks_panicked_total > 0 and resets(executor_tasks_completed_total[10m]) > 0)
        labels:
          severity: warning
        annotations:
          summary: 'A task in pool {{ printf "%q" $labels.pool }} on {{ $labels.instance }} panicked.'
          description: The pool goes on. Its error handler has the stack, and by default logs it through slog.

# A plain Prometheus rule file. The chart puts its own release's name in the `job` label.
# A TrainJob's series move to another instance with the leader, so each rule aggregates that away.
groups:
  - name: trainshed-operator
    rules:
      - alert: TrainshedNoLeader
        expr: absent(trainshed_operator_leader{job="trainshed-system/trainshed"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No trainshed operator leads.
          description: >-
            Training goes on, but no job starts, recovers or ends, and no job's alert can fire.
            Look at the operator's pods and their logs.

      - alert: TrainshedReplicaDown
        expr: up{job="trainshed-system/trainshed"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A trainshed operator cannot be scraped.
          description: "{{ $labels.instance }} does not answer, so the leader may have no standby."

      - alert: TrainshedOperatorBlind
        expr: trainshed_operator_troubles{job="trainshed-system/trainshed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A trainshed operator is blind or stuck.
          description: "{{ $labels.instance }} may be missing changes to jobs. Its log says why."

      - alert: TrainshedReconcileErrors
        expr: |
          sum by (job) (rate(trainshed_operator_reconcile_errors_total{job="trainshed-system/trainshed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trainshed operator keeps failing to reconcile.
          description: At least one job stands still. The leader's log names it and the error.

      - alert: TrainshedApiErrors
        expr: |
          sum by (job) (rate(trainshed_operator_api_requests_total{job="trainshed-system/trainshed", code=~"0|429|5.."}[5m]))
            / sum by (job) (rate(trainshed_operator_api_requests_total{job="trainshed-system/trainshed"}[5m]))
            > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server fails the trainshed operator.
          description: "{{ $value | humanizePercentage }} of its calls are throttled, fail or get no answer."

      - alert: TrainshedQueueSlow
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(trainshed_operator_queue_wait_seconds_bucket{job="trainshed-system/trainshed"}[5m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trainshed operator is falling behind.
          description: >-
            One change in ten waits {{ $value | humanizeDuration }} or more to be seen, which slows
            every recovery. The leader may be short of CPU.

  - name: trainshed-jobs
    rules:
      - alert: TrainshedJobFailed
        expr: |
          max by (namespace, trainjob) (trainshed_controller_state{job="trainshed-system/trainshed", state="Errored"}) == 1
            and on (namespace, trainjob)
          time() - trainshed_completion_timestamp_seconds{job="trainshed-system/trainshed"} < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: A TrainJob has failed within the last hour.
          description: "For the cause: kubectl -n {{ $labels.namespace }} describe tj {{ $labels.trainjob }}"

      # The window bridges the pauses between one failed start and the next.
      - alert: TrainshedJobStuck
        expr: |
          max by (namespace, trainjob) (max_over_time(trainshed_stuck{job="trainshed-system/trainshed"}[2m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A TrainJob cannot start, or makes no progress.
          description: "For the cause: kubectl -n {{ $labels.namespace }} get tj {{ $labels.trainjob }}"

      - alert: TrainshedJobRestartingOften
        expr: |
          sum by (namespace, trainjob) (increase(trainshed_restarts_total{job="trainshed-system/trainshed", cause!~"Resize|Drain"}[30m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: A TrainJob keeps restarting.
          description: >-
            {{ $labels.namespace }}/{{ $labels.trainjob }} has restarted {{ $value | printf "%.0f" }}
            times in half an hour. Its status.history has the causes.

      - alert: TrainshedJobRecoverySlow
        expr: |
          time() - max by (namespace, trainjob) (trainshed_recovery_start_timestamp_seconds{job="trainshed-system/trainshed"}) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: A TrainJob has not recovered from a fault.
          description: >-
            Workers of {{ $labels.namespace }}/{{ $labels.trainjob }} have been down for
            {{ $value | humanizeDuration }}. Its status says what they wait for.

      # A job that can move does so within this time.
      - alert: TrainshedJobSlowRank
        expr: |
          max by (namespace, trainjob, node) (trainshed_slow_rank_ratio{job="trainshed-system/trainshed"}) - 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A slow rank holds a TrainJob back.
          description: >-
            A rank of {{ $labels.namespace }}/{{ $labels.trainjob }} on {{ $labels.node }} is
            {{ $value | humanizePercentage }} slower than its peers. Its status.slowRanks says why
            the job has not moved.

      # Not the checkpoint's age, which also grows while a job is suspended or has ended.
      - alert: TrainshedJobCheckpointStale
        expr: |
          max by (namespace, trainjob) (trainshed_unsaved_work_seconds{job="trainshed-system/trainshed"}) > 120 * 60
            and on (namespace, trainjob)
          trainshed_checkpoint_timestamp_seconds{job="trainshed-system/trainshed"}
        labels: {severity: warning}
        annotations:
          summary: A TrainJob has stopped taking checkpoints.
          description: >-
            A fault would cost {{ $labels.namespace }}/{{ $labels.trainjob }}
            {{ $value | humanizeDuration }} of work.

      # Only a job that is neither suspended nor ended has the last of these series.
      - alert: TrainshedJobLowGoodput
        expr: |
          max by (namespace, trainjob) (trainshed_goodput_ratio{job="trainshed-system/trainshed"}) < 0.8
            and on (namespace, trainjob)
          trainshed_elapsed_seconds{job="trainshed-system/trainshed"} > 60 * 60
            and on (namespace, trainjob)
          trainshed_unsaved_work_seconds{job="trainshed-system/trainshed"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A TrainJob spends much of its time on other things than steps.
          description: >-
            Only {{ $value | humanizePercentage }} of the time of
            {{ $labels.namespace }}/{{ $labels.trainjob }} went into steps that it kept.

      - alert: TrainshedCallbackBlocked
        expr: |
          max by (namespace, trainjob) (trainshed_callback_blocked{job="trainshed-system/trainshed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A plug-in in the trainshed operator holds a TrainJob up.
          description: >-
            {{ $labels.namespace }}/{{ $labels.trainjob }} cannot start, recover or end. Its Events
            name the callback.

# Example Prometheus rules for `ncclspy-collect --node --format prometheus`, run once a minute.
groups:
  - name: ncclspy
    rules:
      # `idle` is no fault. `unknown` is left out too: it is what a node says while it waits for
      # another, whose own alert names the culprit. A job that has ended alerts no longer.
      - alert: NcclJobFault
        expr: |
          ncclspy_job_verdict{kind!~"healthy|idle|unknown"} == 1
            and ignoring (kind, state) ncclspy_job_ranks{state="alive"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Job {{ $labels.job_id }} on {{ $labels.instance }}: {{ $labels.kind }}"
          description: "Run `ncclspy-collect --node` there for the rank and the line."

      # Catches hangs that no single node can explain. Raise it above your longest checkpoint.
      - alert: NcclRanksWaiting
        expr: |
          ncclspy_job_wait_seconds > 300
            and ignoring (state) ncclspy_job_ranks{state="alive"} > 0
            unless ignoring (kind) ncclspy_job_verdict{kind="idle"} == 1
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_id }} on {{ $labels.instance }} has waited for over 5 minutes"
          description: "Gather all its nodes with `ncclspy-collect --slurm`, `--ssh` or `--kube`."

      - alert: NcclJobSlow
        expr: |
          ncclspy_job_lost_fraction > 0.1
            and ignoring (pattern, state) ncclspy_job_ranks{state="alive"} > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} loses {{ $value | humanizePercentage }} of its time: {{ $labels.pattern }}"
          description: "Run `ncclspy-collect --node` on {{ $labels.instance }} for the lines."

      # node_exporter goes on serving a stale file, and serves nothing once it is deleted.
      - alert: NcclspyCollectorDead
        expr: |
          time() - ncclspy_collection_timestamp_seconds > 300
            or (
              last_over_time(ncclspy_collection_timestamp_seconds[1d])
                unless ncclspy_collection_timestamp_seconds
            ) * 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "ncclspy-collect has stopped reporting on {{ $labels.instance }}"

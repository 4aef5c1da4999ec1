# Unit tests of the example rules, for `promtool test rules`.
rule_files:
  - ../../../docs/alerts.yml
tests:
  - name: of these jobs, only the live ones that hang alert
    interval: 1m
    input_series:
      - {series: 'ncclspy_job_verdict{job_id="hung",kind="missing"}', values: 1x20}
      - {series: 'ncclspy_job_verdict{job_id="hung",kind="crashed"}', values: 0x20}
      - {series: 'ncclspy_job_ranks{job_id="hung",state="alive"}', values: 8x20}
      - {series: 'ncclspy_job_wait_seconds{job_id="hung"}', values: 0+60x20}
      - {series: 'ncclspy_job_verdict{job_id="idle",kind="idle"}', values: 1x20}
      - {series: 'ncclspy_job_ranks{job_id="idle",state="alive"}', values: 8x20}
      - {series: 'ncclspy_job_wait_seconds{job_id="idle"}', values: 0+60x20}
      - {series: 'ncclspy_job_verdict{job_id="victim",kind="unknown"}', values: 1x20}
      - {series: 'ncclspy_job_ranks{job_id="victim",state="alive"}', values: 8x20}
      - {series: 'ncclspy_job_wait_seconds{job_id="victim"}', values: 0+60x20}
      - {series: 'ncclspy_job_verdict{job_id="ended",kind="crashed"}', values: 1x20}
      - {series: 'ncclspy_job_ranks{job_id="ended",state="alive"}', values: 0x20}
      - {series: 'ncclspy_job_wait_seconds{job_id="ended"}', values: 600x20}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="NcclJobFault",job_id="hung"}', value: 1}
          - {labels: '{alertname="NcclRanksWaiting",job_id="hung"}', value: 1}
          - {labels: '{alertname="NcclRanksWaiting",job_id="victim"}', value: 1}

  - name: only a live job that stays slow alerts
    interval: 1m
    input_series:
      - {series: 'ncclspy_job_lost_fraction{job_id="slow",pattern="slow_rank"}', values: 0.2x20}
      - {series: 'ncclspy_job_lost_fraction{job_id="slow",pattern="slow_link"}', values: 0x20}
      - {series: 'ncclspy_job_ranks{job_id="slow",state="alive"}', values: 8x20}
      - {series: 'ncclspy_job_lost_fraction{job_id="ended",pattern="slow_rank"}', values: 0.2x20}
      - {series: 'ncclspy_job_ranks{job_id="ended",state="alive"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, job_id) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="NcclJobSlow",job_id="slow"}', value: 1}

  - name: a stale file and a deleted one both show a dead collector
    interval: 1m
    input_series:
      - {series: 'ncclspy_collection_timestamp_seconds{instance="running"}', values: 0+60x20}
      - {series: 'ncclspy_collection_timestamp_seconds{instance="stale"}', values: 0 60 120x18}
      - {series: 'ncclspy_collection_timestamp_seconds{instance="deleted"}', values: 0 60 120 stale}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="NcclspyCollectorDead",instance="stale"}', value: 1}
          - {labels: '{alertname="NcclspyCollectorDead",instance="deleted"}', value: 1}

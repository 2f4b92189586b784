# For promtool test rules. Time starts at 0, so a timestamp of 0 is as old as eval_time.
rule_files: [../../conf/alerts.yml]
evaluation_interval: 5m
tests:
  - name: a healthy fleet is silent
    interval: 5m
    input_series:
      - {series: 'slurm_gate_drained_nodes{profile="hgx",check="link.state"}', values: 0x120}
      - {series: 'slurm_gate_cap_open{profile="hgx",check="link.state"}', values: 0x120}
      - {series: slurm_gate_held_nodes, values: 0x120}
      - {series: slurm_gate_fenced_leftovers, values: 0x120}
      - {series: 'slurm_gate_hook_errors{hook="healthcheck"}', values: 0x120}
      - {series: 'slurm_gate_hook_last_run_timestamp_seconds{hook="healthcheck"}', values: 0+300x120}
      - {series: 'slurm_gate_hook_last_run_timestamp_seconds{hook="prolog"}', values: 0x120}
      - {series: 'slurm_gate_sweep_last_run_timestamp_seconds{kind="drained"}', values: 0+300x120}
      - {series: 'slurm_gate_sweep_last_run_timestamp_seconds{kind="patrol"}', values: 0x120}
      - {series: 'slurm_gate_sweep_last_run_timestamp_seconds{kind="nodes"}', values: 0x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9h, exp_samples: []}

  - name: drains, the cap, a hold and leftovers
    interval: 5m
    input_series:
      - {series: 'slurm_gate_drained_nodes{profile="hgx",check="link.state"}', values: 3x20}
      - {series: 'slurm_gate_cap_open{profile="hgx",check="link.state"}', values: 1x20}
      - {series: slurm_gate_held_nodes, values: 2x20}
      - {series: slurm_gate_fenced_leftovers, values: 1x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: SlurmGateNodesDrained
        exp_alerts:
          - exp_labels: {profile: hgx, check: link.state, severity: warning}
            exp_annotations:
              summary: "Nodes of hgx drained for link.state: 3"
              action: Run gate-report for the nodes and their repair.
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="SlurmGateNodesDrained",severity="warning"}', value: 1}
          - {labels: '{alertname="SlurmGateCapOpen",severity="critical"}', value: 1}
          - {labels: '{alertname="SlurmGateNodeHeld",severity="warning"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing",alertname=~".*Leftovers"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="SlurmGateSweepLeftovers"}', value: 1}]

  - name: hooks that keep failing, failed once, failed in an old job, or stopped
    interval: 5m
    input_series:
      - {series: 'slurm_gate_hook_errors{instance="failing",hook="healthcheck"}', values: 1x30}
      - series: 'slurm_gate_hook_last_run_timestamp_seconds{instance="failing",hook="healthcheck"}'
        values: 0+300x30
      - {series: 'slurm_gate_hook_errors{instance="once",hook="healthcheck"}', values: 0x23 1 0x6}
      - series: 'slurm_gate_hook_last_run_timestamp_seconds{instance="once",hook="healthcheck"}'
        values: 0+300x30
      - {series: 'slurm_gate_hook_errors{instance="old",hook="prolog"}', values: 1x30}
      - {series: 'slurm_gate_hook_last_run_timestamp_seconds{instance="old",hook="prolog"}', values: 0x30}
      - series: 'slurm_gate_hook_last_run_timestamp_seconds{instance="stopped",hook="healthcheck"}'
        values: 0x30
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="SlurmGateHookFailing",instance="failing"}', value: 1}
          - {labels: '{alertname="SlurmGateHookSilent",instance="stopped"}', value: 1}

  - name: a fault of the fabric lasts, another passes, and then the readings stop
    interval: 5m
    input_series:
      - {series: 'slurm_gate_fabric_findings{check="fabric.uplinks",switch="leaf1"}', values: 1x10}
      - {series: 'slurm_gate_fabric_findings{check="fabric.rail",switch="leaf2"}', values: _x4 1 1 1 stale}
      - {series: slurm_gate_fabric_last_read_timestamp_seconds, values: 0x90}
    alert_rule_test:
      - eval_time: 30m
        alertname: SlurmGateFabricFault
        exp_alerts:
          - exp_labels: {check: fabric.uplinks, switch: leaf1, severity: warning}
            exp_annotations:
              summary: "fabric.uplinks at leaf1: 1"
              action: Run gate-report --check fabric for the ports and their repair.
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertname=~".*Fabric.*"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlurmGateFabricUnread"}', value: 1}]

  - name: the sweep stops
    interval: 5m
    input_series:
      - {series: 'slurm_gate_sweep_last_run_timestamp_seconds{kind="drained"}', values: 0x2400}
      - {series: 'slurm_gate_sweep_last_run_timestamp_seconds{kind="patrol"}', values: 0x2400}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5h, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlurmGateSweepLate"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8d1h
        exp_samples:
          - {labels: '{alertname="SlurmGateSweepLate"}', value: 1}
          - {labels: '{alertname="SlurmGatePatrolLate"}', value: 1}

  - name: the sweep has never run
    interval: 5m
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5h, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlurmGateSweepAbsent"}', value: 1}]

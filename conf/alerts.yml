# Prometheus alert rules for slurm-gate. They need the config's textfile_dir; see docs/monitoring.md.
groups:
  - name: slurm-gate
    rules:
      - alert: SlurmGateNodesDrained
        expr: slurm_gate_drained_nodes > 0
        labels:
          severity: warning
        annotations:
          summary: "Nodes of {{ $labels.profile }} drained for {{ $labels.check }}: {{ $value }}"
          action: Run gate-report for the nodes and their repair.

      - alert: SlurmGateCapOpen
        expr: slurm_gate_cap_open == 1
        labels:
          severity: critical
        annotations:
          summary: "No more nodes of {{ $labels.profile }} can be drained for {{ $labels.check }}"
          action: Jobs now run on bad nodes. Look for a wrong profile or a fabric event with gate-report.

      - alert: SlurmGateNodeHeld
        expr: slurm_gate_held_nodes > 0
        labels:
          severity: warning
        annotations:
          summary: "Nodes that wait for a person: {{ $value }}"
          action: Repair them, then run gate-sweep release NODE.

      # It must outlast two readings, so that a cable in a technician's hand is no alert.
      - alert: SlurmGateFabricFault
        expr: slurm_gate_fabric_findings > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.check }}{{ with $labels.switch }} at {{ . }}{{ end }}: {{ $value }}"
          action: Run gate-report --check fabric for the ports and their repair.

      - alert: SlurmGateFabricUnread
        expr: time() - slurm_gate_fabric_last_read_timestamp_seconds > 6 * 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not been able to read the fabric for six hours"
          action: Its findings are out of date. Run gate fabric there, which says why.

      # A prolog's figure stands until the next job, so one error alone must not go on firing.
      - alert: SlurmGateHookFailing
        expr: slurm_gate_hook_errors > 0 and time() - slurm_gate_hook_last_run_timestamp_seconds < 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.hook }} on {{ $labels.instance }} has errors of its own"
          action: Jobs may run unchecked. Run gate doctor there, and read journalctl -t slurm-gate.

      # A hook that is missing or hangs writes nothing at all.
      - alert: SlurmGateHookSilent
        expr: time() - slurm_gate_hook_last_run_timestamp_seconds{hook="healthcheck"} > 1800
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The health check on {{ $labels.instance }} has stopped running"
          action: Run gate doctor there, and see that slurmd runs.

      - alert: SlurmGateSweepLate
        expr: time() - max without (kind) (slurm_gate_sweep_last_run_timestamp_seconds) > 6 * 3600
        labels:
          severity: warning
        annotations:
          summary: "No sweep has ended on {{ $labels.instance }} for six hours"
          action: Repaired nodes stay drained. Run gate doctor there.

      - alert: SlurmGatePatrolLate
        expr: time() - slurm_gate_sweep_last_run_timestamp_seconds{kind="patrol"} > 8 * 86400
        labels:
          severity: warning
        annotations:
          summary: "No patrol has ended on {{ $labels.instance }} for eight days"
          action: Slow rails go unnoticed. Run gate doctor there.

      - alert: SlurmGateSweepAbsent
        expr: absent(slurm_gate_sweep_last_run_timestamp_seconds)
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: No sweep reports to Prometheus
          action: Enable the sweep's timers, and scrape the node_exporter of its host.

      - alert: SlurmGateSweepLeftovers
        expr: slurm_gate_fenced_leftovers > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Reservations and jobs that a killed sweep has left: {{ $value }}"
          action: They keep jobs off their nodes. Run gate-sweep --drained, and read what it cannot clear.

# Alerting rules for Prometheus. docs/reference/metrics.md explains the metrics.

groups:
  - name: ghostswarm
    rules:
      - alert: GhostswarmCannotStore
        expr: ghostswarm_database_writable == 0
        annotations:
          summary: The disk is full or the database is damaged; /api/status says which.
      - alert: GhostswarmNodeDown
        expr: ghostswarm_node_breaker_open == 1
        for: 5m
        annotations:
          summary: The last calls to node {{ $labels.node }} failed.
      - alert: GhostswarmNearlyFull
        expr: ghostswarm_runs_unfinished / ghostswarm_runs_limit > 0.8
        for: 5m
        annotations:
          summary: New runs will soon be refused; add nodes or workers, or raise server.max_runs.
      - alert: GhostswarmRunsFail
        expr: |
          sum by (instance) (rate(ghostswarm_runs_ended_total{status="failed"}[15m]))
            / sum by (instance) (rate(ghostswarm_runs_ended_total[15m])) > 0.1
        for: 15m
        annotations:
          summary: More than a tenth of runs fail; the label `code` says why.

# Prometheus alert rules for Edge Grader lines. They apply to every target with edge_ metrics, whatever its job name.
groups:
  - name: edge-grader
    rules:
      - alert: EdgeLineDown
        expr: up == 0 and on (job, instance) last_over_time(edge_lot[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check its service and its network."

      - alert: EdgeLineFault
        expr: edge_fault == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped with the fault {{ $labels.name }}."

      - alert: EdgeUnsortedShareHigh
        expr: |
          sum by (job, instance) (rate(edge_unsorted_items_total[5m]))
            / (
              sum by (job, instance) (rate(edge_unsorted_items_total[5m]))
              + sum by (job, instance) (rate(edge_sorted_items_total[5m]))
            ) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves {{ $value | humanizePercentage }} of its items unsorted."

      - alert: EdgeNoItems
        expr: |
          sum by (job, instance) (rate(edge_sorted_items_total[5m])) == 0
            and on (job, instance) edge_state{state="running"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs but sorts nothing. Check its feed, camera and lamp."

      - alert: EdgeVisionTooSlow
        expr: |
          edge_belt_fastest_meters_per_second < edge_belt_set_meters_per_second
            and on (job, instance) edge_state{state="running"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot inspect at its set speed. Check its load and cooling."

      - alert: EdgeBeltUnseen
        expr: increase(edge_unseen_belt_meters_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Part of the belt of {{ $labels.instance }} passed uninspected."

      - alert: EdgeChannelFull
        expr: edge_channel_full == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Channel {{ $labels.channel }} of {{ $labels.instance }} is full."

      - alert: EdgePickListStale
        expr: edge_pick_list_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pick list of {{ $labels.instance }} is stale. Check its camera."

      - alert: EdgeJournalDiskLow
        expr: edge_journal_free_bytes < 1e9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The journal's disk of {{ $labels.instance }} has under 1 GB free. Run edge archive."

      - alert: EdgeLineWarning
        expr: edge_warnings > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The panel of {{ $labels.instance }} shows a warning, such as an MQTT outage."

# Alert rules for pgxact-exporter, for Prometheus 2.42 and later. docs/alerts.md explains them.
# `make docs` generates pgxact.rules.yml from alerts/rules.template and src/config/catalog.rs.
#
# The exporter owns every threshold and timer, so a finding's alert has no `for` and takes its severity from the series.
# Each `without` list that names `pod` drops the labels that tell exporters apart: add yours to all of them.
# Keep the rules in one group and in this order. The alerts read what the recording rules have just written, and an
# alert that inhibits another comes after it, so that it never sees a scrape later than the other does.
groups:
  - name: pgxact
    rules:
      # When a node's series went together with their exporter. The rule remembers its own result, for at most a day.
      # A node that a living exporter has dropped, such as an expired standby, does not count.
      - record: pgxact:node_lost:timestamp_seconds
        expr: |
          (
            pgxact:node_lost:timestamp_seconds > time() - 86400
            or 0 * present_over_time(pgxact_up[15m]) + time()
          )
          unless on (job, instance) pgxact_build_info
          unless on (pg_cluster, pg_node) (
            present_over_time(pgxact_up[20m]) and on (job, instance, pg_cluster) pgxact_up
          )

      # Of those, the nodes that should be watched: the target is still listed, or the whole cluster has gone.
      # That leaves out a sidecar that was scaled away with its standby.
      - record: pgxact:node_unwatched:timestamp_seconds
        expr: |
          (pgxact:node_lost:timestamp_seconds and on (job, instance) up == 0)
          or (pgxact:node_lost:timestamp_seconds unless on (pg_cluster) pgxact_up)

      # Firing alerts that nobody can rule out: a restarted exporter still sees the condition, or no exporter that
      # reaches the node has judged the kind yet, or the node is unwatched.
      - record: pgxact:finding:held
        expr: |
          max without (alertname, alertstate) (
            (
              ALERTS{alertname=~"Pgxact.+", alertstate="firing", kind!=""}
              and on (pg_cluster, pg_node, kind, subject) pgxact_undecided
            ) or (
              ALERTS{alertname=~"Pgxact.+", alertstate="firing", kind!=""}
              and on (pg_cluster, pg_node, kind) (
                sum by (pg_cluster, pg_node, kind) (
                  pgxact_undecided{subject="*"} * ignoring (kind, subject) group_left () pgxact_up
                )
                >= on (pg_cluster, pg_node) group_left () sum by (pg_cluster, pg_node) (pgxact_up)
              )
            ) or (
              ALERTS{alertname=~"Pgxact.+", alertstate="firing", kind!=""}
              and on (pg_cluster, pg_node) pgxact:node_unwatched:timestamp_seconds
            )
          )

      # Critical findings whose root another critical finding already has. Their alerts get the label role="echo", by
      # which they can be kept from paging a second time.
      - record: pgxact:finding:echo
        expr: |
          label_replace(
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding and ignoring (severity) pgxact_finding_echo
            ),
            "role", "echo", "", ""
          )

      # Warnings to leave out, because the same finding is critical for another exporter or was before a restart.
      - record: pgxact:finding:outranked
        expr: |
          label_replace(
            max by (pg_cluster, pg_node, kind, subject) (
              pgxact_finding{severity="critical"} or pgxact:finding:held{severity="critical"}
            ),
            "severity", "warning", "", ""
          )

      - alert: PgxactCommitsWaiting
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="commits_waiting"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="commits_waiting"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="commits_waiting"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Commits wait for a synchronous standby on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Commits do not return. Do not cancel or end them: that would commit them unreplicated.
            {{- with printf "max(pgxact_sync_standbys_missing{%s}) > 0" $node | query }}
            Standbys missing: {{ first . | value }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactCommitsWaiting

      - alert: PgxactLockQueue
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="lock_queue"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="lock_queue"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="lock_queue"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Sessions queue behind one lock holder on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Sessions wait for locks, and the queue leads back to one root. Ending the waiters cures nothing.
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactLockQueue

      - alert: PgxactOverflowRecurring
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="overflow_recurring"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="overflow_recurring"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="overflow_recurring"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Short subtransaction overflows keep coming on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Transactions keep passing 64 subtransactions, each for a short time. Ending one cures nothing: the code that makes them must change.
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Top offender" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactOverflowRecurring

      - alert: PgxactSlruContention
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="slru_contention"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="slru_contention"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="slru_contention"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: SLRU contention ({{ $labels.subject }}) on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            The {{ $labels.subject }} cache is under pressure, which slows unrelated queries.
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactSlruContention

      - alert: PgxactWalsenderStuck
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="walsender_stuck"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="walsender_stuck"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="walsender_stuck"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Replication to {{ $labels.subject }} is stuck on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Sender {{ printf "%q" $labels.subject }} has work pending and makes no progress.
            {{- $sender := printf "{%s,sender=%+q}" $node $labels.subject }}
            {{- with printf "pgxact_walsender_state%s" $sender | query | sortByLabel "instance" }}
            State: {{ first . | label "state" }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactWalsenderStuck

      - alert: PgxactStandbyDetached
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="standby_detached"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="standby_detached"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="standby_detached"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Standby {{ $labels.pg_cluster }}/{{ $labels.pg_node }} has stopped following its primary
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            The standby neither streams nor replays. Its reads are stale, and a failover to it would lose data.
            {{- with printf "max(pgxact_standby_behind_bytes{%s})" $node | query }}
            Behind by {{ first . | value | humanize1024 }}B.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactStandbyDetached

      - alert: PgxactSubscriptionStuck
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="subscription_stuck"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="subscription_stuck"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="subscription_stuck"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Subscription {{ $labels.subject }} is stuck on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Subscription {{ printf "%q" $labels.subject }} does not apply changes, or does not finish copying a table.
            {{- $own := printf "{%s,name=%+q,state!~'ok|syncing|disabled'}" $node $labels.subject }}
            {{- with printf "pgxact_subscription_state%s" $own | query | sortByLabel "instance" }}
            State: {{ first . | label "state" }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactSubscriptionStuck

      - alert: PgxactWraparoundRisk
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="wraparound_risk"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="wraparound_risk"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="wraparound_risk"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Wraparound ({{ $labels.subject }}) is near on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            At the limit of {{ $labels.subject }} the server refuses writes.
            {{- with printf "max(pgxact_wraparound_used_ratio{%s,kind=%+q})" $node $labels.subject | query }}
            Used: {{ first . | value | humanizePercentage }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactWraparoundRisk

      - alert: PgxactHorizonPinned
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="horizon_pinned"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="horizon_pinned"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="horizon_pinned"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: The xmin horizon is pinned ({{ $labels.subject }}) on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            A holder of kind {{ $labels.subject }} keeps vacuum from removing dead rows and freezing old ones.
            {{- with printf "max(pgxact_horizon_dead_rows{%s})" $node | query }}
            Dead rows on the node: about {{ first . | value | humanize }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactHorizonPinned

      - alert: PgxactLongTransaction
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="long_transaction"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="long_transaction"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="long_transaction"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Long transaction ({{ $labels.subject }}) on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            An old transaction pins the xmin horizon, so vacuum cannot remove rows that died since it began.
            {{- with printf "floor(max(pgxact_oldest_transaction_seconds{%s})) > 0" $node | query }}
            Oldest open transaction: {{ first . | value | humanizeDuration }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactLongTransaction

      - alert: PgxactNodeDown
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="node_down"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="node_down"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="node_down"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Cannot poll {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            The node gives no sample, so new incidents on it go unseen.
            {{- with printf "pgxact_node_state{%s,state!='accepting'}" $node | query | sortByLabel "instance" }}
            State: {{ first . | label "state" }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactNodeDown

      - alert: PgxactSignalBlind
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="signal_blind"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="signal_blind"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="signal_blind"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 10s
        annotations:
          summary: Cannot read the {{ $labels.subject }} signal on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            The node answers, but alerts that depend on the {{ $labels.subject }} signal cannot start.
            {{- $signal := printf "{%s,signal=%+q,status=~'denied|failed'}" $node $labels.subject }}
            {{- with printf "pgxact_signal_status%s" $signal | query | sortByLabel "instance" }}
            Status: {{ first . | label "status" }}.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactSignalBlind

      - alert: PgxactSubxactOverflow
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="subxact_overflow"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="subxact_overflow"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="subxact_overflow"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 20s
        annotations:
          summary: Subtransaction overflow on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            A transaction has passed 64 subtransactions. Until it ends, queries can slow down and a standby
            that starts may refuse connections.
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactSubxactOverflow

      - alert: PgxactSlotAtRisk
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="slot_at_risk"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="slot_at_risk"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="slot_at_risk"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 20s
        annotations:
          summary: Replication slot {{ $labels.subject }} is at risk on {{ $labels.pg_cluster }}/{{ $labels.pg_node }}
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            Slot {{ printf "%q" $labels.subject }} is lost, is near its WAL limit, or retains too much WAL.
            {{- $sender := printf "{%s,sender=%+q}" $node $labels.subject }}
            {{- with printf "pgxact_walsender_state%s" $sender | query | sortByLabel "instance" }}
            State: {{ first . | label "state" }}.{{ end }}
            {{- with printf "max(pgxact_slot_retained_bytes%s)" $sender | query }}
            Retained: {{ first . | value | humanize1024 }}B.{{ end }}
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactSlotAtRisk

      - alert: PgxactStandbyBlocked
        expr: |
          (
            max without (instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica) (
              pgxact_finding{kind="standby_blocked"} unless ignoring (severity) pgxact_finding_echo
            )
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:echo{kind="standby_blocked"}
            or on (pg_cluster, pg_node, subject, severity) pgxact:finding:held{kind="standby_blocked"}
          )
          unless on (pg_cluster, pg_node, kind, subject, severity) pgxact:finding:outranked
        keep_firing_for: 25s
        annotations:
          summary: Standby {{ $labels.pg_cluster }}/{{ $labels.pg_node }} is blocked by a subtransaction overflow
          description: >-
            {{ $node := printf "pg_cluster=%+q,pg_node=%+q" $labels.pg_cluster $labels.pg_node -}}
            {{ $finding := printf "{%s,kind=%+q,subject=%+q}" $node $labels.kind $labels.subject -}}
            The standby refuses connections until it gets a snapshot from the primary. While it streams from there, restarting it cures nothing.
            {{ with printf "floor(max(pgxact_finding_duration_seconds%s))" $finding | query -}}
            Seen for {{ first . | value | humanizeDuration }}.{{ else }}Held until an exporter can judge it.{{ end }}
            {{- with printf "max(pgxact_finding_victims%s) > 0" $finding | query }}
            Sessions waiting: {{ first . | value }}.{{ end }}
            {{- $who := print "pgxact_finding_culprit_info" $finding | query }}{{ $word := "Culprit" }}
            {{- if not $who }}{{ $suspects := print "pgxact_finding_suspect_info" $finding }}
            {{- $who = query $suspects | sortByLabel "application" }}
            {{- with printf "max(sum without (user, database, application) (%s))" $suspects | query }}
            {{- $word = printf "A suspect, one of %.0f" (first . | value) }}{{ end }}{{ end }}
            {{- with $who | sortByLabel "instance" }}{{ with (first .).Labels }}{{ if or .application .user .database }}
            {{ $word }}: {{ if .user }}{{ printf "application %q, user %q" .application .user }}
            {{- else if .application }}{{ printf "application %q" .application }}{{ end }}
            {{- if and (or .user .application) .database }}, {{ end }}{{ with .database }}{{ printf "database %q" . }}{{ end }}.
            {{- end }}{{ end }}{{ end }}
          runbook_url: >-
            {{ $own := printf "pgxact_up{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print $own " or on () pgxact_build_info" | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactStandbyBlocked

      - alert: PgxactExporterAbsent
        expr: |
          count without (
            pg_node, instance, job, pod, container, endpoint, service, namespace, replica, prometheus_replica
          ) (
            pgxact:node_unwatched:timestamp_seconds
          )
          or (absent(pgxact_build_info) unless on () pgxact:node_unwatched:timestamp_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No pgxact-exporter reports {{ or $labels.pg_cluster "anything" }}
          description: >-
            {{ $nodes := printf "pgxact:node_unwatched:timestamp_seconds{pg_cluster=%+q}" $labels.pg_cluster -}}
            {{ with query $nodes | sortByLabel "instance" | sortByLabel "pg_node" -}}
            Nothing has watched {{ first . | label "pg_node" }}, last reported by {{ first . | label "instance" }}, for
            {{ printf "floor(vector(time() - %f))" (first . | value) | query | first | value | humanizeDuration }}.
            Unwatched nodes in this cluster: {{ $value }}. Their alerts can neither start nor resolve.
            {{- else }}Prometheus has no series from any pgxact-exporter, so no finding can raise an alert.{{ end }}
          runbook_url: >-
            {{ $last := printf "pgxact:node_unwatched:timestamp_seconds{pg_cluster=%+q}" $labels.pg_cluster -}}
            http://{{ with print "pgxact_build_info or on () " $last | query | sortByLabel "instance" -}}
            {{ first . | label "instance" | reReplaceAll "/.*" "" }}{{ else }}127.0.0.1:10187{{ end -}}
            /runbooks/PgxactExporterAbsent

      # These three are about one process. With /sd it has an instance per cluster, so `exporter` is its host and port.
      - alert: PgxactExporterStale
        expr: |
          max without (instance, pg_node) (
            label_replace(pgxact_poll_overdue_seconds, "exporter", "$1", "instance", "([^/]*).*")
          ) > 30
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Exporter {{ $labels.exporter }} serves old data for {{ $labels.pg_cluster }}
          description: >-
            A poller is {{ $value | humanizeDuration }} behind its schedule, so its node's metrics and findings are out
            of date. The fault is in the exporter or its host, not in the database.
          runbook_url: http://{{ $labels.exporter }}/runbooks/PgxactExporterStale

      - alert: PgxactReloadFailed
        expr: |
          min without (instance) (
            label_replace(pgxact_config_last_reload_successful, "exporter", "$1", "instance", "([^/]*).*")
          ) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Exporter {{ $labels.exporter }} refused its new configuration
          description: >-
            It runs on with the last valid configuration, and would not survive a restart. Its log and
            `pgxact-exporter check-config` give the error.
          runbook_url: http://{{ $labels.exporter }}/runbooks/PgxactReloadFailed

      # The value is 0 while writes fail, and otherwise the number of damaged files.
      - alert: PgxactStoreFailing
        expr: |
          min without (instance) (
            label_replace(pgxact_store_healthy, "exporter", "$1", "instance", "([^/]*).*")
          ) == 0
          or max without (instance) (
            label_replace(pgxact_store_damaged_files, "exporter", "$1", "instance", "([^/]*).*")
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Exporter {{ $labels.exporter }}
            {{ if gt $value 0.0 }}found its record of incidents damaged{{ else }}cannot write its record of incidents{{ end }}
          description: >-
            {{ if gt $value 0.0 }}It has begun a new record. Damaged files to remove from its folder: {{ $value }}.
            {{- else }}New incidents wait in memory, and a restart would lose them. The exporter's log gives the reason.
            {{- end }} Polls and alerts go on.
          runbook_url: http://{{ $labels.exporter }}/runbooks/PgxactStoreFailing

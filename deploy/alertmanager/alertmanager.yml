# Workers started with --alertmanager send escalations here, and Prometheus sends what its rules find.
route:
  receiver: people
  # One outage reaches each partition at a slightly different time, and is still one notification.
  group_by: [alertname, group, topic]
  group_wait: 30s
  group_interval: 2m
  repeat_interval: 4h
  routes:
    - matchers: [severity="info"]
      receiver: nobody

inhibit_rules:
  # These see the same outage from its metrics.
  - source_matchers: [alertname="StreamsnsEscalation"]
    target_matchers: ['alertname=~"StreamsnsExcessAlerts|StreamsnsTopicSilent"']
    equal: [group, topic]

receivers:
  # Until you add yours, alerts only show in Alertmanager's own page.
  - name: people
    # slack_configs:
    #   - api_url_file: /etc/alertmanager/slack-url
    #     send_resolved: true
    #     text: "{{ range .Alerts }}{{ .Annotations.summary }}\n{{ .Annotations.contributors }}\n{{ .Annotations.description }}\n{{ end }}"
    # pagerduty_configs:
    #   - routing_key_file: /etc/alertmanager/pagerduty-key
    #     description: "{{ (index .Alerts 0).Annotations.summary }}"
    #     # An escalation's own severity is an annotation, since it may change while the alert fires.
    #     severity: "{{ or (index .Alerts 0).Annotations.severity (index .Alerts 0).Labels.severity }}"
  - name: nobody

# Prometheus alert rules. List this file under rule_files, or make it the spec of a PrometheusRule.
# A full cache is normal, so no rule watches disk use by itself.
groups:
  - name: hfcache
    rules:
      - alert: HfcacheDown
        expr: up == 0 and on (job, instance) max_over_time(hfcache_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hfcache on {{ $labels.instance }} does not answer"
          description: Jobs whose HF_ENDPOINT names it cannot download.

      - alert: HfcacheFailingRequests
        expr: |
          sum by (job, instance) (rate(hfcache_requests_total{status="5xx"}[10m]))
            / sum by (job, instance) (rate(hfcache_requests_total[10m])) > 0.05
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "hfcache on {{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests"
          description: The err field of its request log names the cause.

      - alert: HfcacheHashFailures
        expr: increase(hfcache_hash_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "hfcache on {{ $labels.instance }} has found content that does not match its hash"
          description: Upstream, the bucket or the disk has damaged a file. Run hfcache verify to check the disk.

      # The second condition leaves rate limits to their own alert.
      - alert: HfcacheUpstreamFailing
        expr: |
          hfcache_upstream_up == 0
            and on (job, instance) increase(hfcache_upstream_errors_total{cause!="rate_limit"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "hfcache on {{ $labels.instance }} gets no good answer from {{ $labels.upstream }}"
          description: What is cached is still served. Anything else fails, unless another upstream has it.

      - alert: HfcacheRateLimited
        expr: increase(hfcache_upstream_errors_total{cause="rate_limit"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Upstream keeps rate-limiting hfcache on {{ $labels.instance }}"
          description: Give jobs an HF_TOKEN, prefetch into job scopes, or raise --ref-ttl and --auth-ttl.

      - alert: HfcacheTooSmall
        expr: |
          sum by (job, instance) (increase(hfcache_downloads_total{result="hit"}[6h]))
            / sum by (job, instance) (increase(hfcache_downloads_total[6h])) < 0.5
            and on (job, instance) increase(hfcache_evictions_total[6h]) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "hfcache on {{ $labels.instance }} evicts files and hits only {{ $value | humanizePercentage }} of downloads"
          description: What its jobs use may not fit. Raise --max-size, or give it a larger volume.

      - alert: HfcacheSqueezed
        expr: hfcache_disk_capacity_bytes < 0.5 * max_over_time(hfcache_disk_capacity_bytes[1d])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "hfcache on {{ $labels.instance }} has lost half its room within a day"
          description: Something else is filling the volume, and the cache evicts files to keep --min-free.

      - alert: HfcacheSlowHits
        expr: |
          histogram_quantile(0.9,
            sum by (job, instance, le) (rate(hfcache_time_to_first_byte_seconds_bucket{result="hit"}[10m]))) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "hfcache on {{ $labels.instance }} takes {{ $value | humanizeDuration }} to start a cached file"
          description: Look at its disk and CPU, and at how long upstream takes to confirm branches and access.

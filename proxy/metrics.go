package proxy

import (
	"fmt"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"hfcache/internal/hub"
)

// metrics are public by name. No label takes its values from a request.
type metrics struct {
	handler   fiber.Handler
	requests  [results][4]prometheus.Counter // by result, and status class from 2xx
	bytes     [results]prometheus.Counter
	firstByte [results]prometheus.Observer
}

func newMetrics(s *Server) *metrics {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "hfcache_requests_total", Help: "Requests for the Hub's routes, by result and status class.",
	}, []string{"result", "status"})
	bytes := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "hfcache_served_bytes_total", Help: "Bytes of response bodies, counted when each transfer ends.",
	}, []string{"result"})
	firstByte := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "hfcache_time_to_first_byte_seconds", Help: "Time from a request's arrival to its response's first byte.",
		Buckets: []float64{0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10},
	}, []string{"result"})

	m := &metrics{}
	for r := range results {
		for class := range m.requests[r] {
			m.requests[r][class] = requests.WithLabelValues(r.String(), fmt.Sprintf("%dxx", class+2))
		}
		m.bytes[r], m.firstByte[r] = bytes.WithLabelValues(r.String()), firstByte.WithLabelValues(r.String())
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, bytes, firstByte, prometheus.CollectorFunc(s.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = adaptor.HTTPHandler(promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	return m
}

func (m *metrics) count(r result, status int, sent int64, firstByte time.Duration) {
	m.requests[r][min(max(status/100-2, 0), 3)].Inc()
	m.bytes[r].Add(float64(sent))
	m.firstByte[r].Observe(firstByte.Seconds())
}

// collect reports what other packages count.
func (s *Server) collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType) func(name, help string, value int64, label ...string) {
		return func(name, help string, value int64, label ...string) {
			names, values := label[:len(label)/2], label[len(label)/2:]
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, names, nil), kind, float64(value), values...)
		}
	}
	counter, gauge := emit(prometheus.CounterValue), emit(prometheus.GaugeValue)

	totals := s.usage.Totals()
	const downloadsHelp = "Downloads of a file, however many ranges each took."
	counter("hfcache_downloads_total", downloadsHelp, totals.Hits, "result", hit.String())
	counter("hfcache_downloads_total", downloadsHelp, totals.Misses, "result", miss.String())
	counter("hfcache_linked_files_total", "Files given to jobs as links.", totals.LinkedFiles)
	counter("hfcache_linked_bytes_total", "Bytes of files given to jobs as links, and so not served.", totals.BytesLinked)
	counter("hfcache_link_failures_total", "Times that a link could not be made, so that the job downloaded.", s.usage.LinkFailures.Load())
	counter("hfcache_failures_total", "Requests for something that the cache could not supply. An absent file is none.", totals.Failures)
	counter("hfcache_upstream_requests_total", "Requests sent upstream, with each redirect and range.", totals.UpstreamRequests)
	counter("hfcache_upstream_bytes_total", "Bytes of files fetched from upstream.", totals.BytesFetched)
	for _, source := range totals.Sources.List() {
		counter("hfcache_fetched_bytes_total", "Bytes of files fetched, by where they came from.", source.Bytes, "source", source.Name)
	}
	for _, m := range s.cfg.Fetcher.Mounts() {
		var up int64
		if m.Problem() == "" {
			up = 1
		}
		gauge("hfcache_mount_up", "0 if a --source does not answer or could not be opened, else 1.", up, "mount", m.Name())
		counter("hfcache_mount_failures_total", "Times that a --source froze, or had a file that could not be used.", m.Failures.Load(), "mount", m.Name())
	}
	for cause, n := range s.cfg.Hub.Failures() {
		counter("hfcache_upstream_errors_total", "Upstream requests that failed.", n, "cause", cause)
	}
	for _, left := range s.cfg.Hub.Remaining() {
		gauge("hfcache_upstream_rate_limit_remaining", "Requests left in the window, as upstream last told any caller.", left.Requests, "quota", left.Class)
	}
	s.cfg.Hub.CheckDown(s.ctx)
	for _, health := range s.cfg.Hub.Health() {
		var up int64
		if health.Up() {
			up = 1
		}
		if health.State != hub.StateUnknown {
			gauge("hfcache_upstream_up", "1 if an upstream answers; 0 if it is silent, fails, fails downloads or rate-limits; absent after 5 minutes without a request.",
				up, "upstream", health.URL)
		}
	}
	gauge("hfcache_fills_running", "Files on their way into the cache.", int64(len(s.cfg.Filler.Fills())))
	// Registering collects once, and that is too early to look for the members.
	if fleet := s.cfg.Peers; fleet != nil && s.metrics != nil {
		const bytesHelp, peersHelp = "Bytes of files exchanged with peers.", "Members of the fleet, this cache included."
		counter("hfcache_peer_bytes_total", bytesHelp, fleet.Received.Load(), "direction", "received")
		counter("hfcache_peer_bytes_total", bytesHelp, fleet.Sent.Load(), "direction", "sent")
		counter("hfcache_peer_failures_total", "Times that a peer was given up as dead, slow or corrupt.", fleet.Failures.Load())
		members, down := fleet.Count()
		gauge("hfcache_peers", peersHelp, int64(members-down), "state", "up")
		gauge("hfcache_peers", peersHelp, int64(down), "state", "down")
	}
	space := s.store.Disk.Usage()
	gauge("hfcache_disk_used_bytes", "Disk use of the cache directory.", space.Used)
	gauge("hfcache_disk_capacity_bytes", "The most that --max-size and --min-free let the directory use now.", space.Capacity)
	gauge("hfcache_disk_free_bytes", "Free space on the directory's volume.", space.Free)
	counter("hfcache_evictions_total", "Blobs evicted by this process.", s.store.Disk.Evictions.Load())
	counter("hfcache_hash_failures_total", "Downloads and stored blobs that failed their hash check.", s.store.Counters.HashFailures.Load())
	gauge("hfcache_build_info", "Always 1.", 1, "version", s.cfg.Version)
}

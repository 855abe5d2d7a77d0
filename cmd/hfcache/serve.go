package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/internal/peers"
)

const defaultListen = "127.0.0.1:8484"

type serveFlags struct {
	cacheFlags
	sidecar                                          sidecarFlags
	listen, publicURL, tlsCert, tlsKey, endpointFile string
	peers                                            []string
	accessLog                                        bool
	drain                                            time.Duration
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the cache",
		Long: `Run the cache, and print the line that points clients at it.

SIGTERM lets running downloads finish for up to --drain; a second signal stops at once.`,
		Example: `  hfcache serve
  hfcache serve --listen 0.0.0.0:8484 --dir /var/cache/hfcache --max-size 2TB`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.serve(cmd) },
	}
	f.register(cmd)
	f.sidecar.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", defaultListen, "`address` to listen on; port 0 picks a free one")
	flags.StringVar(&f.publicURL, "public-url", "", "`URL` at which clients reach the cache, if an ingress stands in front")
	flags.BoolVar(&f.accessLog, "access-log", true, "log each request")
	flags.StringVar(&f.tlsCert, "tls-cert", "", "PEM `file` with the certificate chain, to serve HTTPS")
	flags.StringVar(&f.tlsKey, "tls-key", "", "PEM `file` with the certificate's key")
	flags.StringVar(&f.endpointFile, "endpoint-file", "", "`file` to write the cache's URL to once it is ready")
	flags.StringArrayVar(&f.peers, "peers", nil, "`host:port` of the caches to fill from, separated by commas; a name stands for all its addresses (needs HFCACHE_SECRET)")
	flags.IntVar(&f.maxPrefetchFiles, "max-prefetch-files", 200_000, "most files that one prefetch may select, which bounds its memory; 0 for no limit")
	durationVar(cmd, &f.drain, "drain", 5*time.Minute, "how long running downloads get after SIGTERM")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (f *serveFlags) serve(cmd *cobra.Command) error {
	if err := f.sidecar.check(); err != nil {
		return err
	}
	if f.maxPrefetchFiles < 0 || f.maxPrefetchFiles > 100_000_000 {
		return usagef("--max-prefetch-files must be between 0 and 100000000")
	}
	var publicURL *url.URL
	if f.publicURL != "" {
		var err error
		if publicURL, err = hub.ParseBaseURL(f.publicURL); err != nil {
			return usagef("--public-url: %v", err)
		}
	}
	entries, err := peers.ParseEntries(strings.Join(f.peers, ","))
	if err != nil {
		return usagef("--peers: %v", err)
	}
	if len(entries) > 0 && f.offline {
		return usagef("--offline contacts nobody, not even peers: leave out --offline or --peers")
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end downloads
	ln, endpoint, err := f.listener()
	if err != nil {
		return err
	}
	defer ln.Close()
	if err := f.checkLoop(ln.Addr().(*net.TCPAddr)); err != nil {
		return err
	}
	f.warnOfIgnoredMirror(cmd, ln.Addr().(*net.TCPAddr))
	f.fleet = peers.Config{Entries: entries, Listen: ln.Addr().(*net.TCPAddr).AddrPort(), TLS: f.tlsCert != ""}
	log := newLogger(cmd)
	c, err := f.open(log, publicURL, f.accessLog)
	if err != nil {
		return err
	}
	if err := c.Store.Disk.RememberLimits(); err != nil {
		log.Warn("ls will not know this cache's limits", "err", err)
	}
	if err := inventory.New(c.Store, log).RememberGrace(f.authGrace); err != nil {
		log.Warn("gc will not know this cache's --auth-grace", "err", err)
	}
	if err := f.rememberServer(c.Store); err != nil {
		log.Warn("run will not know this cache's settings while it is stopped", "err", err)
	}
	c.CheckSources()
	if f.sidecar.Dir != "" {
		c.Server.LinkInto(f.sidecar.Sidecar)
	}
	failed := make(chan error, 1)
	go func() { failed <- c.Server.Serve(ln) }()

	if publicURL != nil {
		endpoint = publicURL.String()
	}
	if err = writeEndpoint(cmd, f.endpointFile, endpoint); err == nil {
		log.Info("serving", "address", ln.Addr().String(), "dir", c.Store.Dir.Path(), "upstream", c.Upstreams(), "version", currentVersion())
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "export HF_ENDPOINT=%s\n", shellWord(endpoint))
		select {
		case err = <-failed:
		case <-signals:
			log.Info("draining", "for", f.drain)
		}
	}
	drain, abort := context.WithTimeout(cmd.Context(), max(f.drain, time.Millisecond))
	defer abort()
	go func() {
		<-signals
		abort()
	}()
	if !c.Server.Drain(drain) {
		log.Warn("stopping although downloads are still running")
	}
	c.Close(drain)
	return err
}

// listener opens --listen, and returns the URL at which this machine reaches it.
func (f *serveFlags) listener() (net.Listener, string, error) {
	endpoint, err := listenURL(f.listen)
	if err != nil {
		return nil, "", err
	}
	var config *tls.Config
	if f.tlsCert != "" {
		certificate, err := tls.LoadX509KeyPair(f.tlsCert, f.tlsKey)
		if err != nil {
			return nil, "", usagef("--tls-cert and --tls-key: %v", err)
		}
		config, endpoint.Scheme = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, "https"
	}
	ln, err := listen(f.formerAddress())
	if err != nil {
		ln, err = listen(f.listen)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%w: choose another address with --listen", err)
	}
	endpoint.Host = net.JoinHostPort(endpoint.Hostname(), strconv.Itoa(ln.Addr().(*net.TCPAddr).Port))
	if config != nil {
		ln = tls.NewListener(ln, config)
	}
	return ln, endpoint.String(), nil
}

// formerAddress is --listen, with port 0 replaced by the port in --endpoint-file:
// a sidecar that restarts should come back where its job knows it.
func (f *serveFlags) formerAddress() string {
	if info, err := os.Stat(f.endpointFile); err != nil || !info.Mode().IsRegular() { // reading a pipe would wait
		return f.listen
	}
	host, port, _ := net.SplitHostPort(f.listen)
	former, _ := readLine(f.endpointFile)
	if u, err := url.Parse(former); port == "0" && err == nil && u.Port() != "" {
		return net.JoinHostPort(host, u.Port())
	}
	return f.listen
}

// listen turns Multipath TCP off, which Go offers by default and no client of ours uses.
func listen(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

// listenURL is the URL of a listen address. For all interfaces it names
// 127.0.0.1, since localhost may be an IPv6 address that does not work.
func listenURL(address string) (*url.URL, error) {
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, usagef("--listen %q: write HOST:PORT, like 127.0.0.1:8484, 0.0.0.0:8484 or [::1]:8484", address)
	}
	if host == "" || host == "localhost" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return &url.URL{Scheme: "http", Host: net.JoinHostPort(host, port)}, nil
}

// checkLoop catches the plain ways of being one's own upstream. The others are
// caught at the first request.
func (f *serveFlags) checkLoop(own *net.TCPAddr) error {
	for _, upstream := range f.upstreams {
		u, err := hub.ParseBaseURL(upstream)
		if err != nil {
			continue // open reports it
		}
		ips := []net.IP{net.ParseIP(u.Hostname())}
		if u.Hostname() == "localhost" {
			ips = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
		}
		port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
		if port == strconv.Itoa(own.Port) && slices.ContainsFunc(ips, func(ip net.IP) bool {
			return ip.Equal(own.IP) || ip.IsUnspecified() || own.IP.IsUnspecified() && ip.IsLoopback()
		}) {
			return usagef("--upstream %s is this cache itself, which would be a loop: name the Hub, a mirror or another cache", upstream)
		}
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9._:/%-]+$`)

// shellWord quotes text for a shell, where it must.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

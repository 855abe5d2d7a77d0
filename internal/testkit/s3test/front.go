package s3test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
)

// A Fault sees each request on its way to the server, and calls next to let it through.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Front is a second endpoint for a Server, where requests can be watched and broken.
type Front struct {
	URL string

	server *httptest.Server
	fault  atomic.Pointer[Fault]
	close  sync.Once
}

// Front starts an endpoint that passes everything on. The caller must call Close.
func (s *Server) Front() *Front {
	target, _ := url.Parse(s.URL)
	proxy := httputil.NewSingleHostReverseProxy(target) // keeps Host, which is signed
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	f := &Front{}
	f.Set(nil)
	f.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := *f.fault.Load(); fault != nil {
			fault(w, r, proxy)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	f.URL = f.server.URL
	return f
}

// Set applies a fault to later requests; nil ends it.
func (f *Front) Set(fault Fault) { f.fault.Store(&fault) }

// Close cuts every connection, after which the port refuses new ones.
func (f *Front) Close() {
	f.close.Do(func() {
		_ = f.server.Config.Close()
		f.server.Close()
	})
}

// Silent is the fault of a server that takes requests and never answers.
func Silent(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body) // or the client's leaving goes unnoticed
	<-r.Context().Done()
}

package proxy

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v3"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/keyless"
)

// ownPrefix starts all of hfcache's routes but the few that clients and probes expect at the root.
const ownPrefix = "/-/"

// A handler answers a request. If it returns an error, that becomes the answer.
type handler func(*exchange) error

// The methods that a route takes.
var (
	get       = []string{http.MethodGet}
	getOrHead = []string{http.MethodGet, http.MethodHead}
	post      = []string{http.MethodPost}
)

// addRoutes registers hfcache's own routes. Each also works below a view and a job's scope.
func (s *Server) addRoutes() {
	s.add(getOrHead, "/", servePage)
	s.add(getOrHead, "/healthz", serveOK)
	s.add(getOrHead, "/readyz", serveReady)
	s.add(getOrHead, "/metrics", func(x *exchange) error { return s.metrics.handler(x.fiber) })
	s.add(getOrHead, "/favicon.ico", func(*exchange) error { return fiber.ErrNotFound })

	s.add(getOrHead, api.InfoPath, serveInfo)
	s.add(getOrHead, api.StatusPath, serveStatus)
	s.add(getOrHead, api.ReportPath, serveReport)
	s.add(getOrHead, api.ListPath, serveList)
	s.add(getOrHead, api.ReposPath, serveRepos)
	s.add(getOrHead, api.ViewPath, serveViewCheck)
	s.add(getOrHead, api.MembersPath, serveMembers)

	s.addRelayable(api.SnapshotPath, takesJSON(serveSnapshot))
	s.addRelayable(api.PlanPath, takesJSON(servePlan))
	s.addRelayable(api.WarmPath, takesJSON(serveWarm))
	s.addRelayable(api.FlushPath, serveFlush)
	s.add(post, api.ReleasePath, takesJSON(serveRelease))
	s.add(post, api.CopiesPrefix+":volume", serveCopies)

	s.add(get, xorbPrefix+":ticket/:xorb", asHubRoute(serveXorb))
	s.add(get, lfsPrefix+":ticket/:oid", asHubRoute(serveLFSObject))
	for prefix, version := range map[string]int{"": 1, "v1/": 1, "v2/": 2} {
		reconstruct := asHubRoute(func(x *exchange) error { return serveReconstruction(x, version) })
		s.add(get, xetPrefix+prefix+"reconstruction/:hash<len(64)>", reconstruct)
		s.add(get, xetPrefix+prefix+"reconstructions/:hash<len(64)>", reconstruct)
	}

	// hf_xet reports to the host that it downloads from, with our token.
	s.add(fiber.DefaultMethods, "/v1/telemetry", constantJSON(`{}`))
	s.add(fiber.DefaultMethods, xetPrefix+"v1/telemetry", constantJSON(`{}`))
	// Every fresh Python client asks. An empty list is what it assumes otherwise.
	s.add(getOrHead, "/api/agent-harnesses", constantJSON(`{"standardEnvVars":[],"harnesses":{}}`))

	if s.cfg.Peers != nil {
		s.addPeerRoutes()
	}
}

// exchangeKey finds a request's exchange among Fiber's locals.
type exchangeKey struct{}

// add registers a route. Its path is a pattern of Fiber's.
func (s *Server) add(methods []string, path string, h handler) {
	if !strings.HasPrefix(path, ownPrefix) {
		s.rootRoutes = append(s.rootRoutes, strings.TrimSuffix(path, "/"))
	}
	s.app.Add(methods, path, func(c fiber.Ctx) error { return h(fiber.Locals[*exchange](c, exchangeKey{})) })
}

// addRelayable registers a route of prefetch's, which can also be sent to any member of a fleet through this one.
func (s *Server) addRelayable(path string, h handler) {
	s.add(post, path, h)
	if s.cfg.Peers != nil {
		s.add(post, api.MembersPath+"/:member"+path, relayToMember(path, h))
	}
}

// asHubRoute makes a route of ours part of a client's download: it is admitted and counted as the Hub's routes are.
func asHubRoute(h handler) handler {
	return func(x *exchange) error {
		if err := x.admit(); err != nil {
			return err
		}
		return h(x)
	}
}

func constantJSON(body string) handler {
	return func(x *exchange) error { return x.send(jsonType, []byte(body)) }
}

// route runs the request's handler. Fiber's router finds ours. It does not see the
// Hub's paths, which it would clean up where upstream does not.
func (x *exchange) route() error {
	if !x.isOwnPath(x.path) {
		return serveHub(x)
	}
	x.own = true
	x.fiber.Locals(exchangeKey{}, x)
	x.fiber.Path(x.path)
	err := x.fiber.Next()
	switch {
	case errors.Is(err, fiber.ErrNotFound):
		return badAddress{hub.Errorf(http.StatusNotFound, "hfcache has no such route")}
	case errors.Is(err, fiber.ErrMethodNotAllowed):
		return hub.Errorf(http.StatusMethodNotAllowed, "this route takes %s", x.wire.Response.Header.Peek("Allow"))
	}
	return err
}

func (s *Server) isOwnPath(path string) bool {
	return strings.HasPrefix(path, ownPrefix) || path == "/-" || slices.Contains(s.rootRoutes, strings.TrimSuffix(path, "/"))
}

// badAddress is the error for a mistyped address of ours. A person may be reading, so it
// is sent as plain text. It asks for nothing of the Hub's, so it is not a failed request.
type badAddress struct{ error }

func (b badAddress) Unwrap() error { return b.error }

// serveHub answers a route of the Hub's from the cache, or passes it through.
func serveHub(x *exchange) error {
	if err := x.admit(); err != nil {
		return err
	}
	route, err := hub.ParseRoute(x.path)
	if err != nil {
		return hub.Errorf(http.StatusBadRequest, "%v", err)
	}
	reading, posting := x.reading(), x.method == http.MethodPost
	switch op := route.Op; {
	case reading && op == hub.OpResolve:
		return serveFile(x, route)
	case reading && (op == hub.OpInfo || op == hub.OpTree || op == hub.OpRefs), posting && op == hub.OpPathsInfo:
		return serveAPI(x, route)
	case reading && op == hub.OpAuthCheck && x.query() == "":
		return serveAuthCheck(x, route)
	case reading && op == hub.OpXetToken:
		return serveXetToken(x, route)
	case posting && op == hub.OpLFSBatch:
		return serveLFSBatch(x, route)
	}
	if name, ok := hub.OrganizationOf(x.path); ok && reading && x.query() == "" {
		return serveOrganization(x, name)
	}
	if posting && x.path == keyless.ExchangePath {
		return passLogin(x)
	}
	return passThrough(x)
}

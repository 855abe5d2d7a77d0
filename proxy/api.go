package proxy

import (
	"errors"
	"net/http"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
)

// serveAPI answers repo info, tree, paths-info and refs.
func serveAPI(x *exchange, route hub.Route) error {
	q := catalog.Query{Route: route, RawQuery: x.query(), Xet: x.listsXet()}
	if x.method == http.MethodPost {
		var err error
		if q.Body, err = x.readBody(); err != nil {
			return err
		}
		q.ContentType = x.header("Content-Type")
	}
	var reply catalog.Reply
	err := x.withFallback(route, func() (err error) {
		reply, err = x.catalog.API(&x.req, q)
		return err
	})
	if errors.Is(err, catalog.ErrNoRepo) {
		return passThrough(x)
	}
	x.prepareLinks(route.Repo, err)
	x.lookedUp(route)
	if err != nil {
		return err
	}
	x.noteQuery(route, q.Body)
	if reply.Next != "" {
		x.set("Link", "<"+x.base()+reply.Next+`>; rel="next"`)
	}
	return x.send(jsonType, reply.Body)
}

func serveAuthCheck(x *exchange, route hub.Route) error {
	err := x.catalog.CheckAccess(&x.req, route.Repo)
	x.lookedUp(route)
	if err != nil {
		return err
	}
	return x.send(textType, []byte("OK"))
}

func serveOrganization(x *exchange, name string) error {
	reply, ok := x.catalog.Organization(&x.req, name)
	if !ok {
		return passThrough(x)
	}
	x.lookedUp(hub.Route{})
	return x.send(jsonType, reply.Body)
}

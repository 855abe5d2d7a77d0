package hubtest

import "net/http"

// Answer is Status with a body, as from something that stands before the Hub.
func Answer(status int, contentType, body string, headers ...string) Effect {
	e := Status(status, headers...)
	e.answer = func(x *exchange) { x.send(status, contentType, []byte(body)) }
	return e
}

// ForeignPage is the page that most of Foreign send.
const ForeignPage = "<!DOCTYPE html><html><head><title>Sign in to the network</title></head><body>Blocked by policy</body></html>"

// Foreign returns, by name, ways in which firewalls, login portals and ingresses
// answer in upstream's place.
func Foreign() map[string]Effect {
	const html, text, data = "text/html; charset=utf-8", "text/plain", "application/json"
	portal := Status(http.StatusFound)
	portal.answer = func(x *exchange) {
		if x.path == "/portal" {
			x.send(http.StatusOK, html, []byte(ForeignPage))
		} else {
			x.redirect(http.StatusFound, x.hub.CDNURL+"/portal")
		}
	}
	circle := Status(http.StatusFound)
	circle.answer = func(x *exchange) { x.redirect(http.StatusFound, "/login") }
	return map[string]Effect{
		"circle":            circle,
		"page":              Answer(200, html, ForeignPage),
		"page with an ETag": Answer(200, html, ForeignPage, "ETag", `"5f2a-6b"`),
		"page as bytes":     Answer(200, "application/octet-stream", ForeignPage, "ETag", `"5f2a-6b"`),
		"OK":                Answer(200, text, "OK", "ETag", `W/"2-nOO9QiTIwXgNtWtBJezz8kv3SLc"`),
		"nothing":           Answer(200, text, ""),
		"204":               Answer(204, text, ""),
		"JSON object":       Answer(200, data, `{"id":"7f3a","name":"gateway","status":"blocked"}`),
		"JSON array":        Answer(200, data, `[]`),
		"redirect":          portal,
		"304":               Answer(304, text, ""),
		"400":               Answer(400, html, ForeignPage),
		"401":               Answer(401, html, ForeignPage, "WWW-Authenticate", "Negotiate"),
		"403":               Answer(403, html, ForeignPage),
		"403 as JSON":       Answer(403, data, `{"error":"Forbidden"}`),
		"404":               Answer(404, text, "default backend - 404"),
		"407":               Answer(407, html, ForeignPage),
		"451":               Answer(451, html, ForeignPage),
	}
}

// PlainMirror answers for a file with only X-Repo-Commit and an ETag, puts none of
// the Hub's headers on errors or replies, and lacks the routes that downloads can do
// without: 403 for auth-check and refs, 405 for paths-info.
func PlainMirror() Mirror {
	return Mirror{ETag: SHA256ETag, Bare: true, BareGets: true, ReadOnly: true, MissingStatus: http.StatusForbidden, MissingRoutes: []string{"auth-check", "refs"}}
}

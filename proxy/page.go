package proxy

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"strings"
)

var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/*.js
	pageScripts embed.FS
)

// servePage sends the status page in one piece, so that it works at any path.
// It holds no data: its script asks for that. The policy admits only that script
// and style, and turns any attempt to parse a string as HTML into an error.
func servePage(x *exchange) error {
	var script string
	for _, name := range []string{"text", "chart", "overview", "details", "job", "main"} {
		source, err := pageScripts.ReadFile("page/" + name + ".js")
		if err != nil {
			return err
		}
		script += string(source)
	}
	x.set("Content-Security-Policy", "default-src 'none'; script-src "+policyHash(script)+"; style-src "+policyHash(pageStyle)+
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	x.set("Cache-Control", "no-cache")
	x.set("Referrer-Policy", "no-referrer")
	page := strings.NewReplacer("/* style */", pageStyle, "/* script */", script).Replace(pageHTML)
	return x.send("text/html; charset=utf-8", []byte(page))
}

// policyHash names an inline source as a browser hashes it: with plain line ends.
func policyHash(source string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(source, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

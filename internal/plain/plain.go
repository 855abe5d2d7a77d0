// Package plain rewrites what Go's libraries put into errors, in words that users can act on.
//
// It works on text, since an error often becomes a message long before it is shown, and
// may have come from another process.
package plain

import "regexp"

// fileErrors are the system's words for what most often goes wrong with a path.
const fileErrors = `no such file|not a directory|is a directory|permission denied|operation not permitted|file exists|` +
	`read-only file system|too many |file name too long|exec format error|input/output error`

// rules are applied in order.
var rules = []struct {
	pattern *regexp.Regexp
	with    string
}{
	// Requests. The URL may be signed, and the message has named the server already.
	{regexp.MustCompile(`\b(Get|Head|Post|Put|Delete) "[^"]*": EOF\b|^EOF$`), "the connection was closed without an answer"},
	{regexp.MustCompile(`\b(Get|Head|Post|Put|Delete) "[^"]*": `), ""},
	{regexp.MustCompile(`(net/http: HTTP/1.x transport connection broken: )?malformed HTTP [a-z ]+ "`), `the answer is not HTTP, and starts with "`},
	{regexp.MustCompile(`http: server gave HTTP response to HTTPS client`), "the server does not speak HTTPS: write http://"},
	{regexp.MustCompile(`tls: failed to verify certificate: x509: certificate signed by unknown authority`),
		"its certificate is signed by an unknown authority: name that authority's PEM file in SSL_CERT_FILE"},

	// Connections.
	{regexp.MustCompile(`proxyconnect tcp: `), "the proxy in HTTP_PROXY or HTTPS_PROXY fails: "},
	{regexp.MustCompile(`dial \w+ (\S+): connect: connection refused`), "nothing listens at $1 (connection refused)"},
	{regexp.MustCompile(`\blookup (\S+)( on \S+)?: no such host`), "the host name $1 is unknown"},
	{regexp.MustCompile(`\blookup (\S+) on (\S+): `), "the name server $2 gives no address for $1: "},
	{regexp.MustCompile(`\b(dial|read|write|listen|accept|readfrom|writeto) (tcp|udp|unix)[46]? (\S+->)?(\S+): ((connect|read|write|bind|sendfile): )?`), "$4: "},
	{regexp.MustCompile(`\b(dial|listen) (tcp|udp)[46]?: `), ""},
	{regexp.MustCompile(`context deadline exceeded|i/o timeout`), "timed out"},
	{regexp.MustCompile(`context canceled`), "interrupted"},
	{regexp.MustCompile(`(unexpected |(^|: ))EOF\b`), "${2}the data ends too soon"},

	// Files and programs.
	{regexp.MustCompile(`\bmkdir(at)? ([^:]+: (` + fileErrors + `))`), "cannot create $2"},
	{regexp.MustCompile(`(^|: |\()(open|openat|stat|statat|lstat|read|readdirent|fdopendir|fork/exec) ([^:]+: (` + fileErrors + `))`), "$1$3"},
	{regexp.MustCompile(`exec: ("[^"]*"): executable file not found in \$PATH`), "there is no program $1 on the PATH"},

	// Values.
	{regexp.MustCompile(`strconv\.ParseBool: parsing ".*": invalid syntax`), "write true or false"},
	{regexp.MustCompile(`strconv\.(ParseInt|ParseUint|Atoi): parsing ".*": invalid syntax`), "write a whole number"},
	{regexp.MustCompile(`strconv\.\w+: parsing ".*": value out of range`), "the number is out of range"},
	{regexp.MustCompile(`json: cannot unmarshal (\w+)( \S+)? into Go [^;\n]*? of type [^\s;]+( \{[^;\n]*\})?`), "a JSON $1 is in the wrong place"},
	{regexp.MustCompile(`invalid character ('.+?') looking for beginning of (value|object key string)`), "unexpected $1"},

	// Packages that sign their errors.
	{regexp.MustCompile(`(^|: |\()((net/http|http|tls|x509|json|gzip|exec): )+`), "$1"},
}

// Error returns the text of an error without the names of Go's functions, packages and system calls.
func Error(text string) string {
	for _, rule := range rules {
		text = rule.pattern.ReplaceAllString(text, rule.with)
	}
	return text
}

//go:build browser

package page

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// plainHost leads to loopback in the browser, which does not take it for a secure origin.
const plainHost = "cache.test"

// tab is a Chromium with one page, driven by the DevTools protocol over pipes.
type tab struct {
	t        *testing.T
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	lastID   int
	problems []string // exceptions and breaches of the page's policy
	requests []string // URLs that the page has asked for
}

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("these tests need chromium on PATH")
	return ""
}

// newTab fails the test at its end if the page has thrown or broken its policy.
func newTab(t *testing.T) *tab {
	home := must(os.MkdirTemp("", "chromium"))
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	cmd := exec.Command(findChromium(t), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server", "--disable-lcd-text",
		"--host-resolver-rules=MAP "+plainHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--user-data-dir="+home, "about:blank")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	commandsIn, commands, err := os.Pipe()
	replies, repliesOut, err2 := os.Pipe()
	if err != nil || err2 != nil {
		t.Fatal(err, err2)
	}
	cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = harness.CleanEnv(), []*os.File{commandsIn, repliesOut}, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = commandsIn.Close(), repliesOut.Close()
	b := &tab{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = cmd.Wait(), commands.Close(), replies.Close()
		for _, problem := range b.problems {
			t.Errorf("the browser reported: %s", problem)
		}
	})
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.look(1200, "light")
	return b
}

// call sends a command, and notes the events that come before its reply.
func (b *tab) call(method string, params object, result any) {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method}
	if params != nil {
		command["params"] = params
	}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	must(b.commands.Write(append(must(json.Marshal(command)), 0)))
	_ = b.replies.SetReadDeadline(time.Now().Add(2 * time.Minute))
	for {
		line, err := b.reader.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("%s: no reply from Chromium: %v", method, err)
		}
		var message struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source, Text string }
			}
		}
		_ = json.Unmarshal(line[:len(line)-1], &message) // other events have other shapes
		switch {
		case message.Method == "Runtime.exceptionThrown", message.Params.Entry.Source == "security":
			b.problems = append(b.problems, string(line))
		case message.Method == "Network.requestWillBeSent":
			b.requests = append(b.requests, message.Params.Request.URL)
		case message.ID == b.lastID && bytes.Contains(message.Error, []byte("navigated")):
			b.call(method, params, result) // in the page that a link has led to
			return
		case message.ID == b.lastID:
			if message.Error != nil || result != nil && json.Unmarshal(message.Result, result) != nil {
				b.t.Fatalf("%s: %s", method, line)
			}
			return
		}
	}
}

// eval returns the value of an expression as text.
func (b *tab) eval(expression string) string {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return fmt.Sprint(reply.Result.Value)
}

func (b *tab) want(expression, value string) {
	b.t.Helper()
	if got := b.eval(expression); got != value {
		b.t.Errorf("%s is %q, want %q", expression, got, value)
	}
}

func (b *tab) open(url string) { b.call("Page.navigate", object{"url": url}, nil) }

// text is what a reader sees in an element, with white space collapsed.
func (b *tab) text(selector string) string {
	return strings.Join(strings.Fields(b.eval(fmt.Sprintf("(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector))), " ")
}

func (b *tab) waitText(selector, text string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(b.text(selector), text); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s shows %q, want %q in it", selector, b.text(selector), text)
		}
	}
}

// look sets the window's width and the colour scheme.
func (b *tab) look(width int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
	b.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
}

// click presses the mouse in the middle of an element.
func (b *tab) click(selector string) {
	var x, y float64
	must(fmt.Sscan(b.eval(fmt.Sprintf("(r => `${r.x + r.width/2} ${r.y + r.height/2}`)(document.querySelector(%q).getBoundingClientRect())", selector)), &x, &y))
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": event, "x": x, "y": y, "button": "left", "clickCount": 1}, nil)
	}
}

// follow clicks the link with a text.
func (b *tab) follow(within, text string) {
	b.t.Helper()
	b.waitText(within, text)
	b.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].find(a => a.textContent === %q).click()", within+" a", text))
}

// search types into the search box, in place of what it holds.
func (b *tab) search(text string) {
	b.eval(`document.getElementById("search").select()`)
	b.call("Input.insertText", object{"text": text}, nil)
}

// press sends a key, with the editing commands that it stands for.
func (b *tab) press(key string, commands ...string) {
	b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": key, "commands": append([]string{}, commands...)}, nil)
	b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key}, nil)
}

// screenshot saves the whole page as a PNG.
func (b *tab) screenshot(path string) {
	var width, height int
	must(fmt.Sscan(b.eval("`${innerWidth} ${document.documentElement.offsetHeight}`"), &width, &height))
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", object{
		"captureBeyondViewport": true, "clip": object{"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
	}, &shot)
	if err := os.WriteFile(path, shot.Data, 0o644); err != nil {
		b.t.Fatal(err)
	}
}

//go:build bench

package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
)

// target is a bound on a figure. The zero value is none.
type target struct {
	sign  string
	bound float64
}

func atLeast(bound float64) target { return target{"≥", bound} }
func atMost(bound float64) target  { return target{"≤", bound} }

type row struct {
	what   string
	value  float64
	unit   string
	target target
	detail string
}

// bar is one server's figure in the chart.
type bar struct {
	name  string
	value float64
}

type panel struct {
	title string
	bars  []bar
}

type report struct {
	rows   []row
	panels []panel
}

func (b *bench) record(what string, value float64, unit string, t target, detail string, args ...any) {
	r := row{what, value, unit, t, fmt.Sprintf(detail, args...)}
	log.Println(r)
	b.report.rows = append(b.report.rows, r)
}

func (r row) String() string {
	verdict := ""
	if t := r.target; t.sign != "" {
		if verdict = fmt.Sprintf("%s %g%s", t.sign, t.bound, r.unit); t.sign == "≥" && r.value < t.bound || t.sign == "≤" && r.value > t.bound {
			verdict += " **missed**"
		}
	}
	return fmt.Sprintf("| %s | %.3g%s | %s | %s |", r.what, r.value, r.unit, verdict, r.detail)
}

func (r report) print(w io.Writer) {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(append(cpus, "model name: unknown"...))[1]
	text := fmt.Sprintf("%d cores of %s, %s.\n\n| Measurement | Result | Target | Behind it |\n|---|--:|---|---|\n", runtime.NumCPU(), model, runtime.Version())
	for _, row := range r.rows {
		text += row.String() + "\n"
	}
	_, _ = io.WriteString(w, text)
}

// chart draws each panel as bars on its own scale.
func (r report) chart() []byte {
	const labelWidth, barWidth, line = 170, 450, 24
	var body bytes.Buffer
	y := 8
	for _, p := range r.panels {
		y += line
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="600">%s</text>`+"\n", y, html.EscapeString(p.title))
		longest := slices.MaxFunc(p.bars, func(a, b bar) int { return int(a.value - b.value) }).value
		for _, b := range p.bars {
			y += line
			colour, width := "#9aa4b2", max(1, b.value/longest*barWidth)
			if b.name == "hfcache" {
				colour = "#2563eb"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" rx="2" fill="%s"/><text x="%.0f" y="%d">%.0f</text>`+"\n",
				labelWidth-8, y, html.EscapeString(b.name), labelWidth, y-13, width, colour, labelWidth+width+6, y, b.value)
		}
		y += line / 2
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="13" fill="#1f2937" role="img">`+
		"\n"+`<title>hfcache beside nginx and olah</title><rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", y+8, &body)
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hfcache/storage"
)

// fromVariable annotates a flag that got its value from the environment.
const fromVariable = "from-variable"

func variableOf(flag string) string {
	return "HFCACHE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// applyEnvironment sets each flag that was not given from its variable. An
// empty variable is an unset one, and a list is separated by commas.
func applyEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		text := strings.TrimSpace(os.Getenv(variableOf(f.Name)))
		if f.Changed || text == "" || f.Name == "help" || f.Name == "version" {
			return
		}
		values := []string{text}
		if _, isList := f.Value.(pflag.SliceValue); isList {
			values = strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
		}
		for _, value := range values {
			if err := flags.Set(f.Name, strings.TrimSpace(value)); err != nil {
				errs = append(errs, usagef("%s: %v", variableOf(f.Name), err))
			}
		}
		errs = append(errs, flags.SetAnnotation(f.Name, fromVariable, []string{"yes"}))
	})
	return errors.Join(errs...)
}

// onCommandLine reports whether a flag was typed, as opposed to inherited from a variable.
func onCommandLine(cmd *cobra.Command, name string) bool {
	f := cmd.Flag(name)
	return f != nil && f.Changed && f.Annotations[fromVariable] == nil
}

// onePath is a flag that names one place. A second one would silently replace the first.
// Other flags may be repeated, as when a wrapper's default is overridden.
type onePath struct {
	pflag.Value
	name string
}

// refuseSecondPath makes a flag a onePath if its help calls its value a file or a folder.
func refuseSecondPath(f *pflag.Flag) {
	kind, _ := pflag.UnquoteUsage(f)
	isPath := slices.Contains([]string{"file", "folder", "DIR", "path"}, kind) || f.Name == "dir" || f.Name == "bucket"
	if isPath && f.Value.Type() == "string" && f.DefValue == "" {
		f.Value = onePath{f.Value, f.Name}
	}
}

func (p onePath) Set(text string) error {
	earlier := p.String()
	if earlier == "" || earlier == text {
		return p.Value.Set(text)
	}
	advice := "give only one"
	if p.name == "dir" {
		advice = "a cache has one directory, so give only one. To use several disks, join them into one volume, or run a cache on each; " +
			"to fill it from a shared HF_HOME, use --source"
	}
	return fmt.Errorf("it is already %q: %s", earlier, advice)
}

// durationFlag is a duration that may also have days.
type durationFlag time.Duration

var leadingDays = regexp.MustCompile(`^([0-9]{1,5}(?:\.[0-9]+)?)d`)

func (d *durationFlag) Set(text string) error {
	rest, days := strings.ReplaceAll(text, " ", ""), 0.0
	if match := leadingDays.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
		rest = cmp.Or(rest[len(match[0]):], "0")
	}
	parsed, err := time.ParseDuration(rest)
	if total := parsed + time.Duration(days*24*float64(time.Hour)); err == nil && parsed >= 0 && total >= 0 {
		*d = durationFlag(total)
		return nil
	}
	return errors.New("write a duration with its unit, like 90s, 12h or 7d")
}

func (d *durationFlag) String() string {
	text := time.Duration(*d).String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zero) {
			text = text[:len(text)-2]
		}
	}
	return text
}

func (d *durationFlag) Type() string { return "duration" }

// durationVar registers a durationFlag with a default.
func durationVar(cmd *cobra.Command, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	cmd.Flags().Var((*durationFlag)(target), name, usage)
}

// amountFlag is a size or a percentage.
type amountFlag struct {
	storage.Amount
	text string
}

func (a *amountFlag) Set(text string) error {
	if number, isShare := strings.CutSuffix(strings.TrimSpace(text), "%"); isShare {
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || math.IsNaN(percent) || percent < 0 || percent > 100 {
			return errors.New("write a share between 0% and 100%")
		}
		*a = amountFlag{storage.Amount{Percent: percent}, text}
		return nil
	}
	// A comma may be a decimal mark or may group digits, so it is not guessed at.
	bytes, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || bytes > 1<<59 || strings.Contains(text, ",") {
		return errors.New("write a size like 500GB, 1.5 TiB or 500Gi, or a share like 80%")
	}
	*a = amountFlag{storage.Amount{Bytes: int64(bytes)}, text}
	return nil
}

func (a *amountFlag) String() string { return a.text }

func (a *amountFlag) Type() string { return "size" }

// choice is a flag with a few possible values. The first is the default.
type choice struct {
	value   string
	allowed []string
}

func newChoice(allowed ...string) *choice { return &choice{allowed[0], allowed} }

func (c *choice) Set(text string) error {
	text = strings.ToLower(text)
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("choose one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = text
	return nil
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return strings.Join(c.allowed, "|") }

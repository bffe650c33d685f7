package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"github.com/taenv/taenv/devmap"
	"github.com/taenv/taenv/umpool"
)

// rule says which values a setting takes. The errors of both functions say what is accepted.
type rule[T comparable] struct {
	parse    func(text string) (T, error)
	check    func(T) error // for a value from parse or from a Config field; nil if all are good
	isSwitch bool
}

// checked makes the rule that accepts what is valid, and has one message for all the rest.
func checked[T comparable](accepted string, parse func(string) (T, error), valid func(T) bool) rule[T] {
	refusal := errors.New("use " + accepted)
	return rule[T]{
		parse: func(text string) (T, error) {
			value, err := parse(strings.ToLower(text))
			if err != nil {
				err = refusal
			}
			return value, err
		},
		check: func(value T) error {
			if !valid(value) {
				return refusal
			}
			return nil
		},
	}
}

func asIs(text string) (string, error) { return text, nil }

func isCount(n int) bool { return 1 <= n && n <= 1024 }

var (
	anyText     = rule[string]{parse: asIs}
	onOrOff     = rule[bool]{parse: parseSwitch, isSwitch: true}
	bindSwitch  = rule[bool]{parse: parseBind, isSwitch: true}
	threadCount = checked("a number of hardware threads from 1 up, or all", numberOrAll(0), func(n int) bool { return n >= 0 })
	count       = checked("a whole number from 1 to 1024", strconv.Atoi, isCount)
	countOrAll  = checked("a whole number from 1 to 1024, or all", numberOrAll(devmap.AllGPUs), func(n int) bool { return n == devmap.AllGPUs || isCount(n) })
	timeLimit   = checked("a positive time of at most 1000h, such as 90s or 5m; a bare number is seconds", parseTime,
		func(d time.Duration) bool { return 0 < d && d <= 1000*time.Hour })
)

func oneOf(words ...string) rule[string] {
	last := len(words) - 1
	return checked(strings.Join(words[:last], ", ")+" or "+words[last], asIs, func(word string) bool { return slices.Contains(words, word) })
}

// numberOrAll reads a number from 1 up, or the word that stands for all.
func numberOrAll(all int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		switch {
		case text == "all":
			return all, nil
		case n < 1:
			return 0, strconv.ErrRange
		}
		return n, err
	}
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "1", "t", "true", "yes", "on":
		return true, nil
	case "0", "f", "false", "no", "off":
		return false, nil
	}
	return false, errors.New("use 1 or 0 (or true, yes, on; false, no, off)")
}

func parseBind(text string) (bool, error) {
	on, err := parseSwitch(text)
	if err != nil {
		err = fmt.Errorf("%w; plain --bind binds to cores, and --cores or TA_CORES says to which", err)
	}
	return on, err
}

func parseTime(text string) (time.Duration, error) {
	text = strings.ReplaceAll(text, " ", "")
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	return time.ParseDuration(text)
}

func parseLogLevel(text string) (zerolog.Level, error) {
	if strings.EqualFold(text, "warning") {
		text = "warn"
	}
	level, err := zerolog.ParseLevel(text)
	if _, notNumber := strconv.Atoi(text); err != nil || notNumber == nil {
		return level, errors.New("use trace, debug, info, warn, error, fatal, panic or disabled")
	}
	return level, nil
}

func sizeUpTo(mostPercent float64) rule[umpool.Size] {
	accepted := fmt.Sprintf("a positive size such as 512M, 2GiB or 1.5 GB, or a percentage up to %g%%", mostPercent)
	return checked(accepted, parseSize, func(s umpool.Size) bool {
		return s.Share == 0 && 0 < s.Bytes && s.Bytes <= math.MaxInt64/2 || s.Bytes == 0 && 0 < s.Share && s.Share <= mostPercent/100
	})
}

// parseSize reads every unit as binary, as Slurm and nvidia-smi do.
func parseSize(text string) (umpool.Size, error) {
	// The pattern keeps out what humanize would guess at. It drops commas, so 1,5G would be 15 GiB.
	match := regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(?:(%)|b?|([kmgt])(?:i|b|ib)?)$`).FindStringSubmatch(text)
	if match == nil {
		return umpool.Size{}, strconv.ErrSyntax
	}
	number, isPercent, unit := match[1], match[2] != "", match[3]
	switch {
	case isPercent:
		percent, err := strconv.ParseFloat(number, 64)
		return umpool.Size{Share: percent / 100}, err
	case unit == "":
		bytes, err := strconv.ParseInt(number, 10, 64)
		return umpool.Size{Bytes: bytes}, err
	}
	bytes, err := humanize.ParseBytes(number + unit + "ib")
	return umpool.Size{Bytes: int64(bytes)}, err
}

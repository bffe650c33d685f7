// Package visible reads CUDA_VISIBLE_DEVICES as the CUDA driver does, and explains values that mislead.
//
// The driver splits the value at commas and stops silently at the first entry that it cannot use. An entry is an index,
// read as atoi would and cut to 32 bits, or the start of a UUID. The first entry decides which kind the list holds.
package visible

import (
	"slices"
	"strconv"
	"strings"
)

// The driver's two variables.
const (
	Variable      = "CUDA_VISIBLE_DEVICES"
	OrderVariable = "CUDA_DEVICE_ORDER"
)

const uuidDigits = 32

// entry is one item of the list.
type entry struct {
	index  int    // -1 for a UUID
	digits string // of a UUID: its hexadecimal digits in lower case
}

// parseEntry reads one item, and reports whether it could name a device.
func parseEntry(text string) (entry, bool) {
	if strings.HasPrefix(text, "GPU-") || strings.HasPrefix(text, "MIG-") {
		digits, rest := hexDigits(text[len("GPU-"):])
		return entry{-1, digits}, digits != "" && (rest == "" || len(digits) == uuidDigits)
	}
	text = strings.TrimLeft(text, " \t\n\v\f\r")
	sign := 0
	if strings.HasPrefix(text, "+") || strings.HasPrefix(text, "-") {
		sign = 1
	}
	rest := strings.TrimLeft(text[sign:], "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(text, rest), 10, 64)
	return entry{index: int(int32(n))}, err == nil && int32(n) >= 0
}

// hexDigits splits text into the digits of a UUID and what follows them.
func hexDigits(text string) (digits, rest string) {
	var found []byte
	for ; text != "" && len(found) < uuidDigits; text = text[1:] {
		switch c := text[0]; {
		case c >= '0' && c <= '9', c >= 'a' && c <= 'f':
			found = append(found, c)
		case c >= 'A' && c <= 'F':
			found = append(found, c-'A'+'a')
		case c != '-':
			return string(found), text
		}
	}
	return string(found), text
}

// entries returns the items that the driver would look up.
func entries(value string) []entry {
	var list []entry
	for text := range strings.SplitSeq(value, ",") {
		e, ok := parseEntry(text)
		if !ok || len(list) > 0 && (e.index < 0) != (list[0].index < 0) {
			break
		}
		list = append(list, e)
	}
	return list
}

// Indices returns the indices that value lists, as far as the driver reads it. It is empty for a list of UUIDs.
func Indices(value string) []int {
	var indices []int
	for _, e := range entries(value) {
		if e.index >= 0 {
			indices = append(indices, e.index)
		}
	}
	return indices
}

// SameUUID reports whether two UUIDs are equal but for spelling, such as MIG- in place of GPU-.
func SameUUID(a, b string) bool { return a == b || digitsOf(a) != "" && digitsOf(a) == digitsOf(b) }

func digitsOf(uuid string) string {
	if e, ok := parseEntry(uuid); ok {
		return e.digits
	}
	return ""
}

// Resolve returns the devices that value leaves visible, in order, as positions in uuids. The first indexed of those
// are the machine's GPUs in the driver's order; the others, MIG slices, can be named by UUID only. A list that names a
// device twice leaves none, since the driver refuses to start with it.
func Resolve(value string, uuids []string, indexed int) (chosen []int) {
	for _, e := range entries(value) {
		at := e.index
		if at < 0 {
			at = onlyMatch(e.digits, uuids)
		}
		if at < 0 || e.index >= indexed {
			break
		}
		if slices.Contains(chosen, at) {
			return nil
		}
		chosen = append(chosen, at)
	}
	return chosen
}

// Narrow returns what value leaves of a machine without slices, and what Explain says of it.
func Narrow(value string, uuids []string) (chosen []int, fault string) {
	chosen = Resolve(value, uuids, len(uuids))
	return chosen, Explain(value, len(chosen))
}

// onlyMatch returns the position of the one UUID that starts with digits, or -1.
func onlyMatch(digits string, uuids []string) int {
	matches := func(uuid string) bool { return strings.HasPrefix(digitsOf(uuid), digits) }
	at := slices.IndexFunc(uuids, matches)
	if slices.ContainsFunc(uuids[at+1:], matches) {
		return -1
	}
	return at
}

// Package text words names, sizes and lists of numbers the same way in every message and report.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Printable makes foreign text safe to print on one line of a terminal. Control characters, marks that reorder text and
// bytes that are not UTF-8 are spelled out as in Go, such as \x1b and \n.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, unsafeRune) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if unsafeRune(r) || r == utf8.RuneError && n == 1 {
			quoted := strconv.QuoteToASCII(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return b.String()
}

func unsafeRune(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Bytes writes a size in binary units: "512 B", "528 MiB", "79.2 GiB".
func Bytes(n int64) string { return humanize.IBytesN(uint64(max(n, 0)), 3) }

// Number writes a count with thousands separators.
func Number(n int) string { return humanize.Comma(int64(n)) }

// Count writes "1 rank", "1,024 ranks" or "2 processes".
func Count(n int, noun string) string { return english.Plural(n, noun, "") }

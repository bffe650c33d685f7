package topology

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on a topology file. Those of the largest machines are near 1 MiB and 20 levels.
const (
	MaxFileBytes = 16 << 20
	MaxDepth     = 64
	MaxGPUs      = 1024
)

// Unnamed starts the stand-in for a UUID that the description of a node does not give. The GPU's index follows.
const Unnamed = "GPU "

const makeOne = "make one on a GPU node with lstopo node.xml"

// ReadFile reads a machine from an XML file of hwloc 1.x, 2.x or 3.x, or from standard input if path is "-".
func ReadFile(path string, makers []Maker) (*Machine, error) {
	f := os.Stdin
	if path != "-" {
		var err error
		if f, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("topology file: %w", err)
		}
		defer func() { _ = f.Close() }()
	}
	m, err := Parse(f, makers)
	if err != nil {
		return nil, fmt.Errorf("topology file %q: %w", path, err)
	}
	return m, nil
}

// Parse reads a machine from hwloc's XML, with the GPUs of some makers. A GPU whose file has no UUID for it gets one that
// starts with Unnamed.
func Parse(r io.Reader, makers []Maker) (*Machine, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB: export a single node", MaxFileBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw)
	if err != nil {
		return nil, err
	}
	switch text = bytes.TrimSpace(text); {
	case len(text) == 0:
		return nil, errors.New("it is empty: " + makeOne)
	case bytes.HasPrefix(raw, []byte("\x1f\x8b")):
		return nil, errors.New("it is compressed: unpack it with gunzip")
	case text[0] != '<':
		return nil, errors.New("it is not XML: " + makeOne)
	}
	decoder := xml.NewDecoder(bytes.NewReader(text))
	// The text is UTF-8 by now, whatever it says of itself.
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	p := parser{Machine: Machine{Latency: map[[2]int]int{}, Bridges: map[string][]string{}}, makers: makers, byIndex: map[string]*pciDevice{}}
	if err := p.read(decoder); err != nil {
		var syntax *xml.SyntaxError
		line, _ := decoder.InputPos()
		switch {
		case errors.Is(err, io.EOF), errors.As(err, &syntax) && strings.Contains(syntax.Msg, "unexpected EOF"):
			return nil, fmt.Errorf("it is truncated, ending on line %d before </topology>: copy or export it again", line)
		case syntax != nil:
			return nil, fmt.Errorf("line %d is not well-formed XML (%.100q): copy or export it again", line, syntax.Msg)
		}
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	return p.finish()
}

package amd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ROCr filters the GPUs first. HIP then indexes what is left with its own variable or, if that is unset, with CUDA's.
const (
	rocrVariable = "ROCR_VISIBLE_DEVICES"
	hipVariable  = "HIP_VISIBLE_DEVICES"
	cudaVariable = "CUDA_VISIBLE_DEVICES"
)

// choice is what the variables leave of a machine's GPUs.
type choice struct {
	Indices  []int  // ROCr's indices of the GPUs that HIP offers, in its order
	Narrowed bool   // a variable is set
	Fault    string // what is wrong with the variables and what to write, or ""; never "" if Indices is empty
}

// filter applies the variables to GPUs that have these UUIDs, as the runtime does.
func filter(lookup func(name string) (string, bool), ids []string) (c choice) {
	for index := range ids {
		c.Indices = append(c.Indices, index)
	}
	first, byROCR := lookup(rocrVariable)
	if byROCR {
		var fault string
		if c.Indices, fault = readROCR(first, uuids(ids, c.Indices)); fault != "" {
			c.Fault = explain(rocrVariable, first, fault, len(ids))
		}
	}
	name := hipVariable
	second, byHIP := lookup(name)
	if !byHIP {
		name = cudaVariable
		second, byHIP = lookup(name)
	}
	if c.Narrowed = byROCR || byHIP; !byHIP || len(c.Indices) == 0 {
		return c
	}
	left := c.Indices
	positions, fault := readHIP(second, uuids(ids, left))
	c.Indices = nil
	for _, position := range positions {
		c.Indices = append(c.Indices, left[position])
	}
	switch {
	case fault == "" || c.Fault != "":
	case byROCR && len(left) < len(ids):
		c.Fault = fmt.Sprintf("%s=%.200q %s, since it counts from 0 among the %d that %s=%.200q leaves: unset %[1]s, so that "+
			"the GPUs are not filtered twice", name, second, fault, len(left), rocrVariable, first)
	default:
		c.Fault = explain(name, second, fault, len(left))
	}
	return c
}

// narrow applies ROCR_VISIBLE_DEVICES alone.
func narrow(value string, ids []string) (chosen []int, fault string) {
	c := filter(func(name string) (string, bool) { return value, name == rocrVariable }, ids)
	return c.Indices, c.Fault
}

func explain(name, value, fault string, gpus int) string {
	return fmt.Sprintf("%s=%.200q %s: list different indices from 0 to %d with only commas between them, as in 0,1, or unset it",
		name, value, fault, gpus-1)
}

// uuids returns the UUIDs that the runtime gives some GPUs, which lack what we add to tell GPUs apart.
func uuids(ids []string, indices []int) []string {
	all := make([]string, len(indices))
	for k, index := range indices {
		if all[k], _, _ = strings.Cut(ids[index], "/"); !strings.HasPrefix(all[k], "GPU-") {
			all[k] = "GPU-XX"
		}
	}
	return all
}

// stopsAt words the fault of a list that the runtime gives up on after some GPUs.
func stopsAt(entry string, chosen []int) string {
	if len(chosen) == 0 {
		return "hides every GPU"
	}
	return fmt.Sprintf("is read only up to %.40q", entry)
}

// readROCR reads a list as ROCr does. It trims each entry, reads numbers as C does, and takes the start of a UUID in any
// letter case if only one GPU has it. It stops at the first entry that names no new GPU.
func readROCR(value string, uuids []string) (chosen []int, fault string) {
	if value == "" {
		return nil, stopsAt("", nil)
	}
	for entry := range strings.SplitSeq(strings.TrimSuffix(value, ","), ",") {
		if len(chosen) == len(uuids) {
			break
		}
		index := -1
		switch entry = strings.ToUpper(strings.TrimSpace(entry)); {
		case entry == "":
			return nil, "has an empty entry, with which the runtime refuses to start"
		case entry[0] == 'G':
			matches := func(uuid string) bool { return uuid != "GPU-XX" && strings.HasPrefix(strings.ToUpper(uuid), entry) }
			if at := slices.IndexFunc(uuids, matches); len(entry) > len("GPU-") && !slices.ContainsFunc(uuids[at+1:], matches) {
				index = at
			}
		case !strings.ContainsAny(entry, "_O") && !strings.HasPrefix(strings.TrimLeft(entry, "+-"), "0B"): // Go's own forms
			if n, err := strconv.ParseInt(entry, 0, 32); err == nil {
				index = int(n)
			}
			if decimal, err := strconv.Atoi(entry); err == nil && index > 0 && decimal != index {
				fault = fmt.Sprintf("has %s, which the runtime reads in octal as %d", entry, index)
			}
		}
		if index < 0 || index >= len(uuids) || slices.Contains(chosen, index) {
			return chosen, stopsAt(entry, chosen)
		}
		chosen = append(chosen, index)
	}
	return chosen, fault
}

// readHIP reads a list as HIP does. An entry is a plain decimal number, or the start of a UUID in the right letter case,
// which stands for the first GPU that has it. HIP skips a repeated GPU, and stops at the first entry that names none.
func readHIP(value string, uuids []string) (chosen []int, fault string) {
	if len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	for entry := range strings.SplitSeq(strings.TrimSuffix(value, ","), ",") {
		index, _ := strconv.Atoi(entry)
		if strings.HasPrefix(entry, "GPU-") {
			index = slices.IndexFunc(uuids, func(uuid string) bool { return strings.HasPrefix(uuid, entry) })
		} else if strconv.Itoa(index) != entry {
			index = -1
		}
		if index < 0 || index >= len(uuids) {
			return chosen, stopsAt(entry, chosen)
		}
		if !slices.Contains(chosen, index) {
			chosen = append(chosen, index)
		}
	}
	return chosen, ""
}

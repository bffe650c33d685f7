package topology

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// matrix is a table of figures between objects: latencies between NUMA nodes, or bandwidths between GPUs.
type matrix struct {
	// From hwloc 2 on. Indexes names the objects, and Values has a row for each.
	Type    string   `xml:"type,attr"`
	Name    string   `xml:"name,attr"`
	Indexes []string `xml:"indexes"`
	Values  []string `xml:"u64values"`

	// In hwloc 1, the rows follow the NUMA nodes, in any unit. The first is the latency within a node.
	Relative []struct {
		Value float64 `xml:"value,attr"`
	} `xml:"latency"`
}

// readMatrices fills in the latencies and the links.
func (p *parser) readMatrices() error {
	for _, m := range p.matrices {
		if n := len(p.numaIDs); n > 0 && len(m.Relative) == n*n && m.Relative[0].Value > 0 {
			for k, latency := range m.Relative {
				p.Latency[[2]int{p.numaIDs[k/n], p.numaIDs[k%n]}] = int(math.Round(latency.Value / m.Relative[0].Value * ownLatency))
			}
		}
		isLatency := m.Type == "NUMANode" && (m.Name == "" || m.Name == "NUMALatency")
		if !isLatency && !slices.ContainsFunc(p.makers, func(maker Maker) bool { return m.Name != "" && m.Name == maker.LinkMatrix }) {
			continue
		}
		objects, values, err := m.table()
		if err != nil {
			return fmt.Errorf("the distances %.40q %w: export the file again", m.Name, err)
		}
		if !isLatency {
			p.readLinks(objects, values)
			continue
		}
		for k, value := range values {
			from, _ := strconv.Atoi(objects[k/len(objects)])
			to, _ := strconv.Atoi(objects[k%len(objects)])
			p.Latency[[2]int{from, to}] = value
		}
	}
	return nil
}

func (m *matrix) table() (objects []string, values []int, err error) {
	objects = strings.Fields(strings.Join(m.Indexes, " "))
	for word := range strings.FieldsSeq(strings.Join(m.Values, " ")) {
		value, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			return nil, nil, fmt.Errorf("have the value %.20q, which is not a number", word)
		}
		values = append(values, int(min(value, math.MaxInt32)))
	}
	if len(values) != len(objects)*len(objects) {
		return nil, nil, fmt.Errorf("have %d values for %d objects", len(values), len(objects))
	}
	return objects, values, nil
}

// readLinks links GPUs that reach each other directly or through switches, which are the PCI devices that are no GPUs.
func (p *parser) readLinks(objects []string, bandwidths []int) {
	devices := make([]*pciDevice, len(objects))
	for k, object := range objects {
		devices[k] = p.byIndex[object[strings.Index(object, ":")+1:]] // 802, or OSDev:802
	}
	toSwitches := map[*pciDevice]int{}
	for k, bandwidth := range bandwidths {
		switch from, to := devices[k/len(objects)], devices[k%len(objects)]; {
		case from == nil || to == nil || from.Vendor == "":
		case to.Vendor == "":
			toSwitches[from] += bandwidth
		default:
			from.link(to, bandwidth)
		}
	}
	for from, ours := range toSwitches {
		for to, theirs := range toSwitches {
			from.link(to, min(ours, theirs))
		}
	}
}

func (d *pciDevice) link(to *pciDevice, bandwidth int) {
	if bandwidth > 0 && d != to {
		d.Links = WithLink(d.Links, to.UUID, bandwidth)
	}
}

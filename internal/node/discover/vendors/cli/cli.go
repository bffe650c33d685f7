// Package cli holds the list of vendors for the commands, which unlike the library may link go-nvml.
package cli

import (
	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/node/discover/nvidia"
	"github.com/taenv/taenv/internal/node/discover/vendors"
)

// Vendors is vendors.All, but its first entry reaches NVIDIA's GPUs through NVML as well as the driver.
var Vendors = append(discover.Vendors{nvidia.Vendor()}, vendors.All[1:]...)

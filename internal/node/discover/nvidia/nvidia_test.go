package nvidia

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taenv/taenv/internal/native/nvml"
	"github.com/taenv/taenv/internal/node/discover"
	"github.com/taenv/taenv/internal/node/discover/nvidia/driver"
	"github.com/taenv/taenv/internal/testing/fakegpu"
	"github.com/taenv/taenv/internal/testing/fakenvml"
	"github.com/taenv/taenv/internal/testing/testrig"
)

// answers is what the two sources say in one process.
type answers struct {
	NVML, Driver discover.Inventory
	Sure         bool
}

func TestMain(m *testing.M) {
	testrig.Main(m, map[string]func(){"ask": func() {
		var a answers
		cards, _ := nvml.Cards(true)
		_, a.Sure = fromNVML(cards)
		a.NVML, _ = list(discover.Want{Names: true})
		var err error
		if a.Driver, err = driver.Vendor.List(discover.Want{Names: true}); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		a.NVML.Driver, a.Driver.Driver = nil, nil // which mean nothing in another process
		_ = json.NewEncoder(os.Stdout).Encode(a)
	}})
}

func ask(t *testing.T, env ...string) (a answers) {
	t.Helper()
	result := testrig.Run(t, testrig.Job{Argv: testrig.Self("ask"), Env: env})
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &a), result)
	return a
}

// With TA_TEST_GPU=required, this runs on the machine's own GPUs.
func TestNVMLAgreesWithTheDriver(t *testing.T) {
	var env []string
	if !fakegpu.Real() {
		gpus := fakegpu.GPUs(3)
		gpus[1].Mode, gpus[2].Mode, gpus[2].Capability = fakegpu.ExclusiveProcess, fakegpu.Prohibited, 70
		env = fakenvml.Env(t, fakegpu.Machine{GPUs: gpus})
	}
	all := ask(t, env...)
	require.True(t, all.Sure, "NVML is in doubt")
	all.NVML.ByBus = false // only NVML has to tell the program how it counts
	require.Equal(t, all.Driver, all.NVML)
	uuid := all.NVML.Visible[0].UUID
	for _, value := range []string{"0", "2,0", "0,99,1", "0-3", "0,0", "", "[0]", uuid, uuid[:12]} {
		a := ask(t, append(env, "CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES="+value)...)
		assert.Equal(t, a.Driver.Visible, a.NVML.Visible, value)
		assert.Equal(t, a.Sure, len(a.Driver.Visible) > 0, value)
		if a.Sure {
			assert.Len(t, a.NVML.Hidden, len(all.NVML.Visible)-len(a.NVML.Visible), value)
		}
	}
}

func TestNVMLIsInDoubtAboutUnlikeCards(t *testing.T) {
	gpus := fakegpu.GPUs(2)
	gpus[1].Name = "Slow"
	env := fakenvml.Env(t, fakegpu.Machine{GPUs: gpus})
	for variable, sure := range map[string]bool{
		"A=": false, "CUDA_VISIBLE_DEVICES=1": false, "CUDA_VISIBLE_DEVICES=" + gpus[1].UUID: true, "CUDA_DEVICE_ORDER=PCI_BUS_ID": true,
	} {
		assert.Equal(t, sure, ask(t, append(env, variable)...).Sure, variable)
	}
}

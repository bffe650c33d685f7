<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000ffff" complete_cpuset="0x0000ffff" allowed_cpuset="0x0000ffff" nodeset="0x0000000f" complete_nodeset="0x0000000f" allowed_nodeset="0x0000000f" gp_index="1">
    <info name="Backend" value="Synthetic"/>
    <info name="SyntheticDescription" value="pack:2 numa:2 l3:1 core:2 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)"/>
    <object type="Package" os_index="0" cpuset="0x00000f0f" complete_cpuset="0x00000f0f" nodeset="0x00000003" complete_nodeset="0x00000003" gp_index="18">
      <object type="L3Cache" cpuset="0x00000303" complete_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="0" cpuset="0x00000303" complete_cpuset="0x00000303" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="Core" os_index="0" cpuset="0x00000101" complete_cpuset="0x00000101" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2"/>
          <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3"/>
        </object>
        <object type="Core" os_index="1" cpuset="0x00000202" complete_cpuset="0x00000202" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5"/>
          <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6"/>
        </object>
        <object type="Bridge" gp_index="1009" bridge_type="0-1" depth="0" bridge_pci="0000:[20-23]">
          <object type="Bridge" gp_index="1010" bridge_type="1-1" depth="1" bridge_pci="0000:[21-23]" pci_busid="0000:20:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="1011" bridge_type="1-1" depth="2" bridge_pci="0000:[22-22]" pci_busid="0000:21:00.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1012" pci_busid="0000:22:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1013" name="nvml1" subtype="NVML" osdev_type="1">
                  <info name="GPUModel" value="Model A"/>
                  <info name="NVIDIAUUID" value="GPU-22222222-2222-2222-2222-222222222222"/>
                </object>
              </object>
            </object>
            <object type="Bridge" gp_index="1014" bridge_type="1-1" depth="2" bridge_pci="0000:[23-23]" pci_busid="0000:21:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1015" pci_busid="0000:23:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1016" name="mlx5_1" osdev_type="3">
                  <info name="Port1State" value="4"/>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="L3Cache" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="16" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="1" cpuset="0x00000c0c" complete_cpuset="0x00000c0c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="17" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="Core" os_index="2" cpuset="0x00000404" complete_cpuset="0x00000404" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="12">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="10"/>
          <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="11"/>
        </object>
        <object type="Core" os_index="3" cpuset="0x00000808" complete_cpuset="0x00000808" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="15">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="13"/>
          <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="14"/>
        </object>
        <object type="Bridge" gp_index="1001" bridge_type="0-1" depth="0" bridge_pci="0000:[10-13]">
          <object type="Bridge" gp_index="1002" bridge_type="1-1" depth="1" bridge_pci="0000:[11-13]" pci_busid="0000:10:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="1003" bridge_type="1-1" depth="2" bridge_pci="0000:[12-12]" pci_busid="0000:11:00.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1004" pci_busid="0000:12:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1005" name="nvml0" subtype="NVML" osdev_type="1">
                  <info name="GPUModel" value="Model A"/>
                  <info name="NVIDIAUUID" value="GPU-11111111-1111-1111-1111-111111111111"/>
                </object>
              </object>
            </object>
            <object type="Bridge" gp_index="1006" bridge_type="1-1" depth="2" bridge_pci="0000:[13-13]" pci_busid="0000:11:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1007" pci_busid="0000:13:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1008" name="mlx5_0" osdev_type="3">
                  <info name="Port1State" value="4"/>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000f0f0" complete_cpuset="0x0000f0f0" nodeset="0x0000000c" complete_nodeset="0x0000000c" gp_index="35">
      <object type="L3Cache" cpuset="0x00003030" complete_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="25" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="2" cpuset="0x00003030" complete_cpuset="0x00003030" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="26" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="Core" os_index="4" cpuset="0x00001010" complete_cpuset="0x00001010" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="21">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="19"/>
          <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="20"/>
        </object>
        <object type="Core" os_index="5" cpuset="0x00002020" complete_cpuset="0x00002020" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="24">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="22"/>
          <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="23"/>
        </object>
        <object type="Bridge" gp_index="1025" bridge_type="0-1" depth="0" bridge_pci="0000:[40-43]">
          <object type="Bridge" gp_index="1026" bridge_type="1-1" depth="1" bridge_pci="0000:[41-43]" pci_busid="0000:40:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="1027" bridge_type="1-1" depth="2" bridge_pci="0000:[42-42]" pci_busid="0000:41:00.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1028" pci_busid="0000:42:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1029" name="nvml3" subtype="NVML" osdev_type="1">
                  <info name="GPUModel" value="Model A"/>
                  <info name="NVIDIAUUID" value="GPU-44444444-4444-4444-4444-444444444444"/>
                </object>
              </object>
            </object>
            <object type="Bridge" gp_index="1030" bridge_type="1-1" depth="2" bridge_pci="0000:[43-43]" pci_busid="0000:41:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1031" pci_busid="0000:43:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1032" name="mlx5_3" osdev_type="3">
                  <info name="Port1State" value="1"/>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="L3Cache" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="33" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="NUMANode" os_index="3" cpuset="0x0000c0c0" complete_cpuset="0x0000c0c0" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="34" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="Core" os_index="6" cpuset="0x00004040" complete_cpuset="0x00004040" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="29">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="27"/>
          <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="28"/>
        </object>
        <object type="Core" os_index="7" cpuset="0x00008080" complete_cpuset="0x00008080" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="32">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="30"/>
          <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="31"/>
        </object>
        <object type="Bridge" gp_index="1017" bridge_type="0-1" depth="0" bridge_pci="0000:[30-33]">
          <object type="Bridge" gp_index="1018" bridge_type="1-1" depth="1" bridge_pci="0000:[31-33]" pci_busid="0000:30:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="1019" bridge_type="1-1" depth="2" bridge_pci="0000:[32-32]" pci_busid="0000:31:00.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1020" pci_busid="0000:32:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1021" name="nvml2" subtype="NVML" osdev_type="1">
                  <info name="GPUModel" value="Model A"/>
                  <info name="NVIDIAUUID" value="GPU-33333333-3333-3333-3333-333333333333"/>
                </object>
              </object>
            </object>
            <object type="Bridge" gp_index="1022" bridge_type="1-1" depth="2" bridge_pci="0000:[33-33]" pci_busid="0000:31:01.0" pci_type="0604 [1000:c010] [1000:a064] b0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="1023" pci_busid="0000:33:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="OSDev" gp_index="1024" name="mlx5_2" osdev_type="3">
                  <info name="Port1State" value="4"/>
                </object>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="4" kind="5" name="NUMALatency" indexing="os">
    <indexes length="8">0 1 2 3 </indexes>
    <u64values length="30">10 12 32 32 12 10 32 32 32 32 </u64values>
    <u64values length="18">10 12 32 32 12 10 </u64values>
  </distances2>
  <distances2 type="OSDev" nbobjs="4" kind="9" name="NVLinkBandwidth" indexing="gp">
    <indexes length="20">1005 1013 1021 1029 </indexes>
    <u64values length="47">1000000 0 100000 0 0 1000000 0 100000 100000 0 </u64values>
    <u64values length="29">1000000 0 0 100000 0 1000000 </u64values>
  </distances2>
</topology>

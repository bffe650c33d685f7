<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" allowed_cpuset="0x000000ff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003" gp_index="1">
    <info name="Backend" value="Synthetic"/>
    <info name="SyntheticDescription" value="pack:1 numa:2 l3:2 core:2 pu:1"/>
    <object type="Package" os_index="0" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000003" complete_nodeset="0x00000003" gp_index="26">
      <object type="Group" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="13" kind="1001" subkind="0">
        <object type="NUMANode" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="12" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="L3Cache" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3">
            <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2"/>
          </object>
          <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5">
            <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4"/>
          </object>
        </object>
        <object type="L3Cache" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="11" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8">
            <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7"/>
          </object>
          <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="10">
            <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9"/>
          </object>
        </object>
        <object type="Bridge" gp_index="1054" bridge_type="0-1" depth="0" bridge_pci="0000:[d1-d2]">
          <object type="PCIDev" gp_index="1055" pci_busid="0000:d1:00.0" pci_type="0380 [1002:7408] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1056" name="rsmi0" subtype="RSMI" osdev_type="1">
              <info name="GPUModel" value="Model B"/>
              <info name="AMDUUID" value="00000000000000a0"/>
              <info name="RSMIVRAMSize" value="67108864"/>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="1057" bridge_type="0-1" depth="0" bridge_pci="0000:[d3-d3]">
          <object type="PCIDev" gp_index="1058" pci_busid="0000:d3:00.0" pci_type="0200 [17db:0501] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1059" name="hsn1" osdev_type="2"/>
          </object>
        </object>
        <object type="Bridge" gp_index="1060" bridge_type="0-1" depth="0" bridge_pci="0000:[d6-d7]">
          <object type="PCIDev" gp_index="1061" pci_busid="0000:d6:00.0" pci_type="0380 [1002:7408] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1062" name="rsmi1" subtype="RSMI" osdev_type="1">
              <info name="GPUModel" value="Model B"/>
              <info name="AMDUUID" value="00000000000000a1"/>
              <info name="RSMIVRAMSize" value="67108864"/>
            </object>
          </object>
        </object>
      </object>
      <object type="Group" cpuset="0x000000f0" complete_cpuset="0x000000f0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="25" kind="1001" subkind="0">
        <object type="NUMANode" os_index="1" cpuset="0x000000f0" complete_cpuset="0x000000f0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="24" local_memory="1073741824">
          <page_type size="4096" count="262144"/>
        </object>
        <object type="L3Cache" cpuset="0x00000030" complete_cpuset="0x00000030" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="18" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="15">
            <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="14"/>
          </object>
          <object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="17">
            <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="16"/>
          </object>
        </object>
        <object type="L3Cache" cpuset="0x000000c0" complete_cpuset="0x000000c0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="23" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
          <object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="20">
            <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="19"/>
          </object>
          <object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="22">
            <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="21"/>
          </object>
        </object>
        <object type="Bridge" gp_index="1045" bridge_type="0-1" depth="0" bridge_pci="0000:[c1-c2]">
          <object type="PCIDev" gp_index="1046" pci_busid="0000:c1:00.0" pci_type="0380 [1002:7408] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1047" name="rsmi2" subtype="RSMI" osdev_type="1">
              <info name="GPUModel" value="Model B"/>
              <info name="AMDUUID" value="00000000000000a2"/>
              <info name="RSMIVRAMSize" value="67108864"/>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="1048" bridge_type="0-1" depth="0" bridge_pci="0000:[c3-c3]">
          <object type="PCIDev" gp_index="1049" pci_busid="0000:c3:00.0" pci_type="0200 [17db:0501] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1050" name="hsn0" osdev_type="2"/>
          </object>
        </object>
        <object type="Bridge" gp_index="1051" bridge_type="0-1" depth="0" bridge_pci="0000:[c6-c7]">
          <object type="PCIDev" gp_index="1052" pci_busid="0000:c6:00.0" pci_type="0380 [1002:7408] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="1053" name="rsmi3" subtype="RSMI" osdev_type="1">
              <info name="GPUModel" value="Model B"/>
              <info name="AMDUUID" value="00000000000000a3"/>
              <info name="RSMIVRAMSize" value="67108864"/>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes>
    <u64values length="12">10 12 12 10 </u64values>
  </distances2>
  <distances2 type="OSDev" nbobjs="4" kind="9" name="XGMIBandwidth" indexing="gp">
    <indexes length="20">1047 1053 1056 1062 </indexes>
    <u64values length="66">1000000 200000 50000 50000 200000 1000000 50000 50000 50000 50000 </u64values>
    <u64values length="42">1000000 200000 50000 50000 200000 1000000 </u64values>
  </distances2>
</topology>

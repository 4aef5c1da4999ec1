#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ncclspy {

// An error that NVIDIA's driver logs for a GPU (Xid) or an NVSwitch (SXid).
struct Xid {
  enum Meaning : uint8_t {
    kHarmless,
    kProgram,   // Usually a kernel's own fault, such as an illegal address.
    kHardware,  // The device is faulty, or unusable until it is reset.
    kUnclear,
  };

  bool is_of_switch = false;
  uint64_t number = 0;
  Meaning meaning = kUnclear;
  std::optional<uint64_t> pci_slot;
};

// From a line that holds "NVRM: Xid (PCI:0000:3b:00): 79, ..." or "SXid (PCI:0000:c1:00.0): 20034,
// Fatal, ...". The lines of detail that follow an SXid give nothing.
std::optional<Xid> ParseXid(std::string_view line);

// The domain, bus and device of "0000:3B:00.0". An Xid leaves the function out.
std::optional<uint64_t> PciSlot(std::string_view address);

}  // namespace ncclspy

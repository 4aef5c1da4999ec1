#include "collector/model/xid.h"

#include <algorithm>
#include <charconv>

namespace ncclspy {
namespace {

// By NVIDIA's Xid catalogue, as NCCL's ras/diagnostics_xid.cc sums it up.
constexpr uint64_t kXidsWithoutAction[] = {63, 106, 107};
constexpr uint64_t kXidsThatNeedReset[] = {46,  62,  64,  95,  109, 110, 119,
                                           120, 136, 140, 143, 155, 156, 158};
// The clean-up after a kill, and corrected memory errors.
constexpr uint64_t kRoutineXids[] = {45, 92};
// A double-bit ECC error, an NVLink error, and a GPU that fell off the bus.
constexpr uint64_t kHardwareXids[] = {48, 74, 79};
constexpr uint64_t kProgramXids[] = {13, 31, 43};

Xid::Meaning MeaningOfXid(uint64_t number) {
  const auto is_in = [&](const auto& numbers) { return std::ranges::count(numbers, number) > 0; };
  if (is_in(kXidsWithoutAction) || is_in(kRoutineXids)) return Xid::kHarmless;
  if (is_in(kXidsThatNeedReset) || is_in(kHardwareXids)) return Xid::kHardware;
  return is_in(kProgramXids) ? Xid::kProgram : Xid::kUnclear;
}

bool SkipThrough(std::string_view& text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at != text.npos) text.remove_prefix(at + mark.size());
  return at != text.npos;
}

std::optional<uint64_t> TakeLeadingNumber(std::string_view& text, int base) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

}  // namespace

std::optional<uint64_t> PciSlot(std::string_view address) {
  uint64_t slot = 0;
  for (const std::string_view separator : {"", ":", ":"}) {
    if (!address.starts_with(separator)) return std::nullopt;
    address.remove_prefix(separator.size());
    const std::optional<uint64_t> part = TakeLeadingNumber(address, 16);
    if (!part) return std::nullopt;
    slot = slot << 8 | *part;
  }
  return slot;
}

std::optional<Xid> ParseXid(std::string_view line) {
  Xid xid{.is_of_switch = SkipThrough(line, "SXid (")};
  if (!xid.is_of_switch && !SkipThrough(line, "NVRM: Xid (")) return std::nullopt;
  xid.pci_slot = PciSlot(line.substr(line.starts_with("PCI:") ? 4 : 0));
  const auto number = SkipThrough(line, "): ") ? TakeLeadingNumber(line, 10) : std::nullopt;
  if (!number) return std::nullopt;
  xid.number = *number;
  if (!xid.is_of_switch) {
    xid.meaning = MeaningOfXid(*number);
  } else if (line.starts_with(", Fatal")) {
    xid.meaning = Xid::kHardware;
  } else if (line.starts_with(", Non-fatal")) {
    xid.meaning = Xid::kHarmless;
  } else {
    return std::nullopt;
  }
  return xid;
}

}  // namespace ncclspy

#include "collector/sources/live/kernel_log.h"

#include <gmock/gmock.h>

#include "collector/model/xid.h"

namespace ncclspy {
namespace {

TEST(KernelLog, XidsAreThoseSinceTheJobBeganFolded) {
  const std::vector<Event> events = XidEvents(
      "<4>[   50.100000] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, an earlier job's\n"
      "<6>[  200.000000] eth0: link up\n"
      "<4>[  300.500000] NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.\n"
      "<4>[  301.000000] NVRM: Xid (PCI:0000:3b:00): 79, pid=3, GPU has fallen off the bus.\n",
      100, {});
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].text, "NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.");
  EXPECT_EQ(events[0].repeats, 2);
}

TEST(KernelLog, AnXidIsKeptHoweverManyOthersCameFirst) {
  std::string log;
  for (int xid = 1; xid <= 79; ++xid)
    log += "<4>[ 3.0] NVRM: Xid (PCI:0000:3b:00): " + std::to_string(xid) + ", pid=2\n";
  EXPECT_EQ(XidEvents(log, 0, {}).size(), 79);
}

TEST(KernelLog, AnotherProgramsFaultIsLeftOutButAHardwareFaultIsNot) {
  const auto count = [](const std::string& xid, const std::set<uint64_t>& own_pids) {
    return XidEvents("<4>[ 3.0] NVRM: Xid (PCI:0000:00:06): " + xid + ", name=a\n", 0, own_pids)
        .size();
  };
  EXPECT_EQ(count("31, pid=4720", {12}), 0);
  EXPECT_EQ(count("31, pid=4720", {12, 4720}), 1);
  EXPECT_EQ(count("31, pid=4720", {}), 1);
  EXPECT_EQ(count("31, pid='<unknown>'", {12}), 1);
  EXPECT_EQ(count("79, pid=4720", {12}), 1);
}

TEST(KernelLog, OnlyAFatalSxidIsAWarningAndItsDetailsAreLeftOut) {
  const std::string sxid = "<3>[ 3.0] nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): ";
  const std::vector<Event> events =
      XidEvents(sxid + "28006, Non-fatal, Link 46 MC TS crumbstore MCTO (First)\n" + sxid +
                    "28006, Severity 0 Engine instance 46 Sub-engine instance 00\n" + sxid +
                    "20034, Fatal, Link 30 LTSSM Fault Up\n",
                0, {});
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].severity, Severity::kInfo);
  EXPECT_EQ(std::tie(events[1].code, events[1].severity, events[1].text),
            std::tuple(Code::kNvswitchXid, Severity::kWarning,
                       "SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 LTSSM Fault Up"));
}

TEST(KernelLog, AnXidHasAMeaningAndAPlace) {
  for (const auto& [number, meaning] : {std::pair("63", Xid::kHarmless),
                                        {"31", Xid::kProgram},
                                        {"79", Xid::kHardware},
                                        {"119", Xid::kHardware},
                                        {"94", Xid::kUnclear},
                                        {"790", Xid::kUnclear}}) {
    const auto xid = ParseXid(std::string("NVRM: Xid (PCI:0001:3b:00): ") + number + ", pid=1");
    ASSERT_TRUE(xid);
    EXPECT_EQ(xid->meaning, meaning) << number;
    EXPECT_EQ(xid->pci_slot, PciSlot("00000001:3B:00.0"));
    EXPECT_NE(xid->pci_slot, PciSlot("0000:3B:00.0"));
  }
  EXPECT_EQ(ParseXid("NVRM: Xid (0000:03:00): 14, Channel 1").value_or(Xid()).pci_slot, 0x300);
  EXPECT_FALSE(ParseXid("NVRM: Xid (PCI:0000:3b"));
  EXPECT_FALSE(PciSlot(""));
}

}  // namespace
}  // namespace ncclspy

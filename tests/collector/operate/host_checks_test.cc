#include "collector/operate/doctor/host_checks.h"

#include <gmock/gmock.h>
#include <linux/magic.h>

namespace ncclspy {
namespace {

TEST(HostChecks, InterfacesAreMatchedAsNcclDoes) {
  const auto check = [](const char* setting) {
    return CheckInterfaces(setting, {"docker0", "eth0", "eth10", "lo"});
  };
  EXPECT_THAT(check("eth").message, ::testing::EndsWith("selects eth0, eth10."));
  EXPECT_THAT(check("^lo,docker").message, ::testing::EndsWith("selects eth0, eth10."));
  EXPECT_THAT(check("^=eth0,lo").message, ::testing::EndsWith("selects docker0, eth10."));
  EXPECT_THAT(check("ib,eth0:5000").message, ::testing::EndsWith("selects eth0."));
  EXPECT_EQ(check("=eth").code, Code::kIfaceNotFound);
  EXPECT_EQ(check("ens5").code, Code::kIfaceNotFound);
  EXPECT_EQ(check("lo").health, Health::kNote);
  EXPECT_EQ(check("").health, Health::kOk);
}

TEST(HostChecks, AFolderThatCanHarmTheJobIsAWarning) {
  EXPECT_EQ(CheckFileSystem("/spy", TMPFS_MAGIC).health, Health::kOk);
  EXPECT_EQ(CheckFileSystem("/spy", NFS_SUPER_MAGIC).health, Health::kWarning);
  EXPECT_THAT(CheckFileSystem("/spy", BTRFS_SUPER_MAGIC).message, ::testing::HasSubstr("on btrfs"));
}

TEST(HostChecks, DockersDefaultsAreTooSmall) {
  EXPECT_EQ(CheckSharedMemory(64 << 20).code, Code::kShmFull);
  EXPECT_EQ(CheckSharedMemory(uint64_t{8} << 30).health, Health::kOk);
  EXPECT_EQ(CheckMemlock(64 << 10, /*has_rdma=*/true).code, Code::kRdmaRegFail);
  EXPECT_EQ(CheckMemlock(64 << 10, /*has_rdma=*/false).health, Health::kOk);
  EXPECT_EQ(CheckMemlock(UINT64_MAX, /*has_rdma=*/true).health, Health::kOk);
}

}  // namespace
}  // namespace ncclspy

#include "core/os/cpu_info.h"

#include <gtest/gtest.h>

#include "support/temporary_folder.h"

namespace ferrule {
namespace {

class CgroupQuota : public testing::Test {
 protected:
  Cgroups member_of(std::string_view membership) const { return {mount.write("membership", membership), mount.path()}; }
  std::optional<int64_t> quota_for(std::string_view membership) const { return member_of(membership).cpus(); }

  TemporaryFolder mount;
};

TEST_F(CgroupQuota, Version2IsRoundedUp) {
  mount.write("job/cpu.max", "150000 100000\n");
  EXPECT_EQ(quota_for("0::/job\n"), 2);
}

TEST_F(CgroupQuota, TheTightestAncestorCounts) {
  mount.write("cpu.max", "800000 100000\n");
  mount.write("pod/cpu.max", "300000 100000\n");
  mount.write("pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(quota_for("0::/pod/job\n"), 3);
}

TEST_F(CgroupQuota, Version1IsReadFromTheCpuControllerAlone) {
  for (const auto& [controller, quota] : {std::pair{"cpu,cpuacct", "400000"}, {"cpuset", "100000"}}) {
    mount.write(std::string(controller) + "/job/cpu.cfs_quota_us", quota);
    mount.write(std::string(controller) + "/job/cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(quota_for("5:cpuset:/job\n4:cpu,cpuacct:/job\n"), 4);
}

TEST_F(CgroupQuota, MemoryIsLimitedInBothVersions) {
  mount.write("pod/memory.max", "2000000\n");
  mount.write("pod/job/memory.max", "max\n");
  mount.write("memory/job/memory.limit_in_bytes", "3000000\n");
  EXPECT_EQ(member_of("0::/pod/job\n").memory_bytes(), 2000000);
  EXPECT_EQ(member_of("5:cpu:/pod\n4:memory:/job\n").memory_bytes(), 3000000);
  EXPECT_EQ(member_of("0::/\n").memory_bytes(), std::nullopt);
}

TEST_F(CgroupQuota, NoLimitIsNoQuota) {
  mount.write("cpu.max", "max 100000\n");
  mount.write("cpu/cpu.cfs_quota_us", "-1");
  mount.write("cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(quota_for("0::/\n1:cpu:/\n"), std::nullopt);
  EXPECT_EQ((Cgroups{mount.path() / "absent", mount.path()}.cpus()), std::nullopt);
}

}  // namespace
}  // namespace ferrule

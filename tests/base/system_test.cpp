#include "base/system.h"

#include <gmock/gmock.h>

#include "base/log.h"
#include "support/temporary_folder.h"

namespace tokspur {
namespace {

TEST(ControlGroups, TheLowestLimitAmongAncestorsHolds) {
  const TemporaryFolder root;
  EXPECT_EQ(control_group_memory_limit(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/user/shell\n");
  root.write("sys/fs/cgroup/user/shell/memory.max", "max\n");
  EXPECT_EQ(control_group_memory_limit(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/user/memory.max", "4096\n");
  root.write("sys/fs/cgroup/memory.max", "8192\n");
  EXPECT_EQ(control_group_memory_limit(root.path()), 4096);
}

TEST(ControlGroups, AContainerOfVersionOneSeesItsLimitAtTheMountPoint) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "5:cpu:/docker/a1\n4:memory:/docker/a1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1024\n");
  EXPECT_EQ(control_group_memory_limit(root.path()), 1024);
}

TEST(System, ThisProcessFitsItsMachine) {
  EXPECT_GT(peak_resident_bytes(), 1U << 20);
  EXPECT_LT(peak_resident_bytes(), machine_memory_bytes());
}

TEST(Log, TextCannotForgeALineOrSteerTheTerminal) {
  testing::internal::CaptureStderr();
  log_line("a\nb\033[2J");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::EndsWith(" a b [2J\n"));
}

}  // namespace
}  // namespace tokspur

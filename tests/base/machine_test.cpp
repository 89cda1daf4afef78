#include "base/machine.h"

#include <gtest/gtest.h>

#include "support/temporary_folder.h"

namespace tokspur {
namespace {

TEST(MachineReport, ReadsLinuxAndLeavesOutWhatItLacks) {
  const TemporaryFolder root;
  MachineReport report = linux_machine_report(root.path());
  EXPECT_EQ(report.chip + report.power_mode, "");
  EXPECT_EQ(report.swap_used_bytes, 0U);

  root.write("proc/cpuinfo", "model\t\t: 1\nmodel name\t: A Chip: 9000\nmodel name\t: Another\n");
  root.write("proc/meminfo", "SwapCached: 7 kB\nSwapTotal:  8388608 kB\nSwapFree:  3145728 kB\n");
  root.write("sys/firmware/acpi/platform_profile", "low-power\n");
  report = linux_machine_report(root.path());
  EXPECT_EQ(report.chip, "A Chip: 9000");
  EXPECT_EQ(report.swap_used_bytes, uint64_t{5} << 30);
  EXPECT_EQ(report.power_mode, "low-power");
}

TEST(MachineReport, ReadsEitherOfMacOsPowerSettings) {
  EXPECT_EQ(power_mode_in("Currently in use:\n powernap   1\n powermode   2\n womp 1\n"), "high");
  EXPECT_EQ(power_mode_in(" sleep 1 (sleep prevented by powerd)\n powermode 0\n"), "automatic");
  EXPECT_EQ(power_mode_in(" lowpowermode         1\n"), "low");
  EXPECT_EQ(power_mode_in(" powermode 3\n"), "");
  EXPECT_EQ(power_mode_in(" powernap 1\n"), "");
}

}  // namespace
}  // namespace tokspur

// Lets Python drive src/hub: `hub_tool resolve|pull|cancel MODEL`. It prints the path, and writes
// progress, notices and errors to standard error. `cancel` gives up at the first report.
// With QUICK_RETRIES set, it hardly pauses between attempts.
#include <cstdlib>
#include <iostream>

#include "hub/hub.h"

int main(int count, char** arguments) try {
  using namespace tokspur;
  if (count != 3) throw Error("usage: hub_tool resolve|pull|cancel MODEL");
  const std::string job = arguments[1];
  HubSettings settings = HubSettings::from_environment();
  if (std::getenv("QUICK_RETRIES") != nullptr) settings.first_pause_ms = 1;
  const HubListener listener{.progress =
                                 [&](const DownloadProgress& progress) {
                                   std::cerr << "progress " << progress.bytes_done << ' '
                                             << progress.bytes_total << '\n';
                                   if (job == "cancel") throw Error("cancelled");
                                 },
                             .notice = [](const std::string& line) { std::cerr << line << '\n'; }};
  const auto locate = job == "pull" ? pull_model : resolve_model;
  std::cout << locate(arguments[2], settings, listener).string();
} catch (const tokspur::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

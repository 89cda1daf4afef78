#include "server/status/speculation_status.h"

#include <array>

#include "engine/speculation.h"

namespace tokspur {

JsonText::Members acceptance_members(const AcceptanceStats& acceptance) {
  const auto figures = [](const SourceStats& yield) {
    return JsonText::object(
        {{"rounds", yield.rounds}, {"proposed", yield.proposed}, {"accepted", yield.accepted}});
  };
  return {{"lookup", figures(acceptance.lookup)},
          {"draft", figures(acceptance.draft)},
          {"plain_rounds", acceptance.plain_steps}};
}

JsonText speculation_status_json(const SpeculationStatus& status) {
  constexpr std::array<const char*, 4> kModes = {"auto", "off", "lookup", "draft"};
  std::vector<JsonText> sources;
  if (status.has_lookup) sources.emplace_back("lookup");
  if (!status.draft.empty()) sources.emplace_back(status.draft);
  JsonText::Members costs;
  for (const auto& [rows, steps] : status.step_costs) {
    costs.emplace_back(std::to_string(rows), steps);
  }
  JsonText::Members members = {{"mode", kModes[static_cast<size_t>(status.mode)]},
                               {"sources", JsonText::array(sources)},
                               {"most_rows", status.most_rows},
                               {"step_ms", status.step_seconds * 1000},
                               {"round_steps", JsonText::object(costs)},
                               {"draft_pass_steps", status.draft_pass_cost}};
  for (auto& member : acceptance_members(status.acceptance)) members.push_back(std::move(member));
  return JsonText::object(members);
}

}  // namespace tokspur

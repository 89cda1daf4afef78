#include "runtime/draft_choice.h"

#include "base/format.h"
#include "base/log.h"
#include "base/system.h"
#include "engine/served_model.h"
#include "formats/file_names.h"
#include "hub/hub.h"
#include "runtime/loading.h"
#include "runtime/sizing.h"

namespace tokspur {
namespace {

// Releases of one vocabulary may differ in their added tokens, which only costs some draft tokens.
void require_same_vocabulary(const Tokenizer& model, const ModelFiles& draft) {
  const Tokenizer own = describe_model(draft).tokenizer;
  for (Token id = 0; static_cast<size_t>(id) < std::max(model.size(), own.size()); ++id) {
    const bool ordinary =
        model.kind(id) == TokenKind::ordinary || own.kind(id) == TokenKind::ordinary;
    if (!ordinary || model.bytes(id) == own.bytes(id)) continue;
    throw FileError(draft.path().string(),
                    formatted("a draft needs the model's vocabulary, but its token {} is {} and "
                              "the model's is {}",
                              id, quoted_name(own.bytes(id)), quoted_name(model.bytes(id))));
  }
}

std::optional<std::filesystem::path> download_head(const ModelFiles& model,
                                                   const ModelOptions& options) {
  if (!options.model.empty() && is_present(with_home_expanded(options.model))) return std::nullopt;
  ProgressLine line;
  const HubListener listener = download_listener(line);
  HubSettings settings = HubSettings::from_environment();
  settings.attempts = 2;  // the model can start without it
  if (auto side_file = fetch_side_head(options.model, settings, listener)) return side_file;
  const std::string name = model.gguf() == nullptr ? head_repository(model.name()) : "";
  if (name.empty()) return std::nullopt;
  return resolve_draft(name, settings, listener);
}

}  // namespace

std::unique_ptr<DraftFiles> find_head(const ModelFiles& model, const ModelOptions& options) {
  if (!model.config().is_recurrent()) return nullptr;
  try {
    if (std::unique_ptr<DraftFiles> head = DraftFiles::own_head(model)) return head;
    if (const auto path = download_head(model, options)) {
      return std::make_unique<DraftFiles>(model, *path);
    }
  } catch (const Error& error) {
    log_line(formatted("going without an MTP head: {}", error.what()));
  }
  return nullptr;
}

std::unique_ptr<DraftFiles> choose_draft(const ModelFiles& model, const Tokenizer& tokenizer,
                                         const ModelOptions& options) {
  if (options.speculate == Speculate::off || options.speculate == Speculate::lookup) {
    if (!options.draft.empty()) log_line("--draft is not loaded, since --speculate leaves it out");
    return nullptr;
  }
  if (options.draft.empty()) return find_head(model, options);
  ProgressLine line;
  auto draft = std::make_unique<DraftFiles>(
      model,
      resolve_draft(options.draft, HubSettings::from_environment(), download_listener(line)));
  if (draft->small_model() != nullptr) require_same_vocabulary(tokenizer, *draft->small_model());
  return draft;
}

}  // namespace tokspur

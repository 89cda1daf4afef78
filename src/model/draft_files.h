// A draft on disk, opened and checked against its model, but not yet loaded.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "model/model_files.h"
#include "model/settings.h"
#include "model/weights.h"

namespace tokspur {

enum class DraftKind : uint8_t { mtp, model, block };

// `model` must outlive it. Every error is a FileError.
class DraftFiles {
 public:
  // An MTP head, a DFlash draft or a small model, as a file or a folder. It does not compare a
  // small model's tokenizer.
  DraftFiles(const ModelFiles& model, const std::filesystem::path& path);

  // The MTP head in the model's own files, or in a side file near them. Null if there is none.
  static std::unique_ptr<DraftFiles> own_head(const ModelFiles& model);
  // Whether it holds a head or a block draft, and no model.
  static bool is_only_a_draft(const std::filesystem::path& path);

  DraftKind kind() const { return kind_; }
  std::string description() const;
  const ModelFiles* small_model() const { return small_model_ ? &*small_model_ : nullptr; }
  const BlockSettings& block() const { return block_; }
  WeightSource source() const;

  // A draft is read in every verify step and cannot change the answer, so it is no wider than its
  // model.
  Quantize rounding(Quantize asked) const;
  // Held by each sequence, beside its pages.
  uint64_t state_bytes() const;
  // An estimate of the scratch memory that it adds, for passes of up to `rows` rows.
  uint64_t working_bytes(uint32_t rows) const;

 private:
  explicit DraftFiles(const ModelFiles& model);

  void find_head();
  void find_block();
  void open_small_model(const std::filesystem::path& path);

  const ModelFiles& model_;
  DraftKind kind_ = DraftKind::mtp;
  std::optional<TensorStore> own_store_;
  const TensorStore* store_;
  std::optional<ModelFiles> small_model_;
  ModelConfig config_;  // of the draft's layers
  StoredWeights weights_;
  BlockSettings block_;
};

}  // namespace tokspur

// Terms for tool calls, in the reply parser's spelling: kTokenMark stands before a tag's token.
// The parser reads every match as one whole call, and gives its values the types meant here.
#pragma once

#include <optional>

#include "chat/reply.h"
#include "decode/grammar/grammar.h"

namespace tokspur {

class CallTerms {
 public:
  CallTerms(Grammar& grammar, const ReplySyntax& syntax);

  // A call is its opening tag, a head that ends with the tool's name, and a tail.
  Term opening() const { return opening_; }
  // `nothing` for a name that the dialect cannot write.
  Term head(const Tool& tool);
  // With arguments that meet the tool's schema. Throws RequestError if that cannot be used.
  Term strict_tail(const Tool& tool);
  // With any arguments.
  Term loose_tail();

 private:
  Term json_tail(Term arguments);
  Term closing();

  Grammar& grammar_;
  CallDialect dialect_;
  Term opening_;
  Term space_;
  std::optional<Term> loose_tail_;
};

}  // namespace tokspur

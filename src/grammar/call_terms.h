// Terms for tool calls, in the reply parser's spelling: kTokenMark stands before a tag's token.
// The parser reads every match as one whole call, and gives its values the types meant here.
#pragma once

#include <optional>

#include "chat/reply.h"
#include "grammar/grammar.h"

namespace tokspur {

class CallTerms {
 public:
  CallTerms(Grammar& grammar, const ReplySyntax& syntax);

  // A call is its opening tag, a head that ends with the tool's name, a tail and a closing.
  Term opening() const { return opening_; }
  // `nothing` for a name that the format cannot write.
  Term head(const Tool& tool);
  // With arguments that meet the tool's schema, strictly if the tool is strict. Throws
  // RequestError if the schema cannot be used.
  Term schema_tail(const Tool& tool);
  // With any arguments.
  Term loose_tail();
  Term closing();

  // In the JSON format one opening tag may hold a list. In the others these are `nothing`.
  // From the tag on, for items that are a head and a tail. Anything may follow the list.
  Term list(Term item);
  // What may follow an item, where the list's start was not seen.
  Term after_list_item();

 private:
  Term json_tail(Term arguments);
  Term closing_tag();

  Grammar& grammar_;
  ReplySyntax syntax_;
  const ToolFormat& format_;
  Term opening_;
  Term space_;
  std::optional<Term> loose_tail_;
};

}  // namespace tokspur

// {"name": NAME, "parameters": {...}} as the whole reply, perhaps after <|python_tag|>
#include "chat/call_reader.h"

namespace tokspur {
namespace {

constexpr std::string_view kLlamaClues[] = {"{", R"("name")", R"("parameters")"};

}  // namespace

const ToolFormat kLlamaFormat = {
    .name = "llama",
    .clues = kLlamaClues,
    .call_open = "<|python_tag|>",
    .spelling = {.before_name = R"({"name": )",
                 .after_name = R"(, "parameters": {)",
                 .after_key = ": ",
                 .between = ", ",
                 .ending = "}}"},
    .arguments_key = "parameters",
    .separator = ";",
    .read = read_json_call,
};

}  // namespace tokspur

// Replays replies against lookup, for lookup_replay.py.
//
//     build/lookup_bench FOLDER   # with a tokenizer.json
//
// Each line of input is {"xml": BOOL, "tools": [{"name", "parameters"}], "prompt", "reply"}. Each
// line of output has the prompt's tokens, the seconds that indexing them took, the reply's tokens,
// the seconds that looking them up took, and its rounds if each may have 8 rows, and if 64.
#include "speculation/lookup/lookup.h"

#include <algorithm>
#include <chrono>
#include <iostream>

#include "jinja/json.h"

namespace tokspur {
namespace {

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

size_t rounds_for(Lookup& lookup, std::span<const Token> reply, size_t rows) {
  size_t rounds = 0;
  for (size_t done = 0; done < reply.size(); ++rounds) {
    for (const DraftToken& guess : lookup.propose(rows - 1)) {
      if (done + 1 == reply.size() || guess.token != reply[done]) break;
      lookup.add(reply[done++]);
    }
    lookup.add(reply[done++]);
  }
  return rounds;
}

void replay(const Tokenizer& tokenizer, const jinja::Mapping& turn) {
  std::vector<Tool> tools;
  for (const jinja::Value& tool : turn.find("tools")->sequence().items) {
    tools.push_back(make_tool(tool.mapping().find("name")->view(), "",
                              tool.mapping().find("parameters")->view()));
  }
  const std::vector<Token> prompt = tokenizer.encode(turn.find("prompt")->view());
  const std::vector<Token> reply = tokenizer.encode(turn.find("reply")->view());
  const ToolFormat* format = turn.find("xml")->truthy() ? &kXmlFormat : &kJsonFormat;
  const ReplySetting setting = {prompt, SIZE_MAX, format, tools};

  Ledger ledger;
  auto start = std::chrono::steady_clock::now();
  Lookup narrow(tokenizer, ledger, setting, {});
  std::cout << prompt.size() << ' ' << seconds_since(start) << ' ' << reply.size() << ' ';
  Lookup wide(tokenizer, ledger, setting, {});
  start = std::chrono::steady_clock::now();
  const size_t wide_rounds = rounds_for(wide, reply, 64);
  std::cout << seconds_since(start) << ' ' << rounds_for(narrow, reply, 8) << ' ' << wide_rounds
            << '\n';
}

}  // namespace
}  // namespace tokspur

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const auto tokenizer = tokspur::Tokenizer::from_folder(arguments[1]);
  for (std::string line; std::getline(std::cin, line);) {
    tokspur::replay(tokenizer, tokspur::jinja::parse_json(line).mapping());
  }
}

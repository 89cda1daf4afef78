// A whole request, from its body to its answer, in each protocol.
#include <array>

#include "engine/engine.h"
#include "fuzz/targets.h"
#include "fuzz/text_model.h"
#include "jinja/json.h"
#include "server/api.h"

namespace tokspur {
namespace {

constexpr std::array kFuzzedPaths = {"/v1/chat/completions", "/v1/responses", "/v1/messages",
                                     "/v1/completions",      "/tokenize",     "/apply-template"};

// Writes the text that it is given and then ends, as far as the real sampler and constraints let
// it.
class WishfulRunner final : public Runner {
 public:
  void wish(std::string_view text) { wished_ = fuzz_vocabulary().tokenizer.encode(text); }

  double run(const Step& /*step*/, Requests requests) override {
    ActiveRequest& request = *requests.front();
    for (size_t at = 0;; ++at) {
      std::vector<float> logits(fuzz_vocabulary().tokenizer.size());
      logits[at < wished_.size() ? wished_[at] : fuzz_vocabulary().end_tokens[0]] = 30;
      if (!request.deliver(request.sampler->next(logits))) return 1;
    }
  }

 private:
  std::vector<Token> wished_;
};

// No request is the server's fault, and all that it sends is JSON in UTF-8.
class JudgingClient final : public Responder {
 public:
  bool was_served() const { return served_; }

  void respond(const ApiResponse& response) override {
    TOKSPUR_ASSERT(response.status < 500);
    served_ = response.status == 200;
    check_json(response_body(response, ""));
  }

  void stream(std::string_view events) override {
    served_ = true;
    while (!events.empty()) {
      const std::string_view line = take_part(events, '\n');
      if (line.empty() || line.starts_with("event: ") || line == "data: [DONE]") continue;
      TOKSPUR_ASSERT(line.starts_with("data: "));
      check_json(line.substr(line.find(' ')));
    }
  }

  void check_client() override {}

 private:
  static void check_json(std::string_view text) {
    TOKSPUR_ASSERT(is_valid_utf8(text) && jinja::try_parse_json(text));
  }

  bool served_ = false;
};

ServedModel fuzzed_model() {
  const ReplyVocabulary& vocabulary = fuzz_vocabulary();
  return {.name = "fuzzed",
          .vocabulary = static_cast<uint32_t>(vocabulary.tokenizer.size()),
          .context = 2048,
          .tokenizer = vocabulary.tokenizer,
          .chat = ChatFormat(kFuzzTemplate, "", vocabulary.tokenizer),
          .end_tokens = vocabulary.end_tokens,
          .reply_vocabulary = std::make_shared<const ReplyVocabulary>(vocabulary)};
}

// The path's number, the body, and the reply that the model wishes to write.
bool fuzz_request(std::string_view input) {
  static const ServedModel kModel = fuzzed_model();
  const char* path = kFuzzedPaths[take_choice(input, kFuzzedPaths.size())];
  const ApiRequest request = {"POST", path, std::string(take_part(input))};
  WishfulRunner runner;
  runner.wish(input);
  Engine engine(kModel, runner, [](std::string_view) {});
  JudgingClient client;
  answer_request({engine}, request, client);
  return client.was_served();
}

std::vector<std::string> request_seeds() {
  const std::string schema(kFuzzParameters);
  const std::string bodies[] = {
      R"(0{"messages":[{"role":"system","content":"Be brief."},)"
      R"({"role":"user","content":[{"type":"text","text":"\u00e9"},{"type":"image_url"}]},)"
      R"({"role":"assistant","reasoning_content":"Hm","tool_calls":[{"id":"a","type":"function",)"
      R"("function":{"name":"f","arguments":"{\"n\":1}"}}]},)"
      R"({"role":"tool","tool_call_id":"a","content":"A"}],"tool_choice":"auto",)"
      R"("tools":[{"type":"custom","custom":{"name":"g"}},{"type":"function","function":)"
      R"({"name":"f","strict":true,"parameters":)" +
          schema + R"(}}],"logprobs":true,"top_logprobs":2,"logit_bias":{"97":-1.5},)",
      R"(0{"messages":[{"role":"user","content":"Hi"}],"chat_template_kwargs":{"a":[1]},)"
      R"("response_format":{"type":"json_schema","json_schema":{"schema":)" +
          schema + R"(}},"thinking_budget":3,"stop":["zz"],"top_k":5,"top_p":0.5,"min_p":0.1,)",
      R"(1{"instructions":"Be brief.","input":[{"role":"user","content":)"
      R"([{"type":"input_text","text":"Hi"}]},{"type":"reasoning","summary":["Hm"]},)"
      R"({"type":"custom_tool_call","call_id":"a","name":"g","input":"x"},)"
      R"({"type":"custom_tool_call_output","call_id":"a","output":"A"},)"
      R"({"type":"additional_tools","tools":[{"type":"function","name":"h"}]}],)"
      R"("reasoning":{"effort":"low","context":"current_turn"},"text":{"verbosity":"low"},)"
      R"("tools":[{"type":"namespace","name":"n","tools":[{"type":"custom","name":"g"}]},)"
      R"({"type":"function","name":"f","parameters":)" +
          schema + R"(}],"max_output_tokens":99,)",
      R"(2{"system":[{"type":"text","text":"x-anthropic-billing-header: 1\nBe brief."}],)"
      R"("messages":[{"role":"user","content":[{"type":"document","runner":)"
      R"({"type":"text","data":"D"}}]},{"role":"assistant","content":[{"type":"thinking",)"
      R"("signature":"tokspur1486d"},{"type":"tool_use","id":"a","name":"f","input":{}}]},)"
      R"({"role":"user","content":[{"type":"tool_result","tool_use_id":"a","is_error":true,)"
      R"("content":[{"type":"tool_reference","tool_name":"g"}]}]}],"tool_choice":{"type":"any"},)"
      R"("thinking":{"type":"enabled","budget_tokens":9},"stop_sequences":["zz"],"tools":[)"
      R"({"name":"g","defer_loading":true,"input_schema":{}},{"name":"f","input_schema":)" +
          schema + "}],",
      R"(3{"prompt":[97,98],"logprobs":1,"stop":"zz","repetition_penalty":1.1,)",
      R"(4{"content":"Hi <think>",)",
      R"(5{"messages":[{"role":"assistant","content":"So"}],"continue_final_message":true,)"};
  const std::string reply =
      "Hm</think>So \xe6\x97<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"é\"}}\n"
      "</tool_call><tool_call>\n{\"name\": \"g\", \"arguments\": {\"input\": \"x\"}}\n</tool_call>";
  std::vector<std::string> seeds;
  for (const std::string& body : bodies) {
    for (const char* stream : {"true}", "false}"}) {
      seeds.push_back(
          joined_parts({body + R"("max_tokens":99,"seed":1,"stream":)" + stream, reply}));
    }
  }
  return seeds;
}

}  // namespace

FuzzTarget request_target() { return {"request", fuzz_request, request_seeds}; }

}  // namespace tokspur

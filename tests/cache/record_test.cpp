// The record of replies, and what counts as the same call.
#include "engine/record.h"

#include <gmock/gmock.h>

#include "chat/call_meaning.h"

namespace tokspur {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Record, WhenFullItForgetsTheKeysThatWereUsedLongestAgo) {
  Record record(8000);
  for (uint64_t key = 0; key < 50; ++key) {
    record.add(key, std::string(1000, 'a'));
    ASSERT_EQ(record.find(0).size(), 1);
  }
  EXPECT_THAT(record.find(1), IsEmpty());
  EXPECT_EQ(record.find(49).size(), 1);
  EXPECT_LE(record.take_latest().size(), 8000);
}

TEST(Record, AKeyKeepsItsLatestFewNotes) {
  Record record;
  for (int i = 0; i < 40; ++i) record.add(1, std::to_string(i / 2));
  EXPECT_EQ(record.find(1).size(), Record::kNotesPerKey);
  EXPECT_EQ(record.find(1).front(), std::to_string(20 - Record::kNotesPerKey));
}

TEST(Record, EachNoteIsStoredOnceAndLoadedInOrder) {
  Record before;
  before.add(1, "first");
  std::string stored = before.take_unsaved();
  EXPECT_EQ(before.take_unsaved(), "");
  before.add(1, "second");
  before.add(2, "");
  stored += before.take_unsaved();

  Record after;
  after.load(stored);
  EXPECT_THAT(after.find(1), ElementsAre("first", "second"));
  EXPECT_THAT(after.find(2), ElementsAre(""));
  EXPECT_EQ(after.take_unsaved(), "");
}

TEST(Record, OnlyNotesThatAreInUseAreStored) {
  Record earlier;
  earlier.add(1, "loaded");
  Record record;
  record.load(earlier.take_unsaved());
  record.add(2, "a title", Record::Keeping::in_memory);
  record.add(2, "continued", Record::Keeping::in_memory);
  EXPECT_EQ(record.take_unsaved(), "");
  const auto notes_in = [](const std::string& stored) {
    Record reader;
    reader.load(stored);
    std::string all;
    for (uint64_t key = 1; key <= 4; ++key) {
      for (const std::string& note : reader.find(key)) all += note + ";";
    }
    return all;
  };

  record.add(3, "yesterday");
  EXPECT_EQ(notes_in(record.take_unsaved()), "yesterday;");
  record.add(4, "today");
  record.renew(2, [](std::string_view note) { return note == "continued"; });
  EXPECT_EQ(notes_in(record.take_unsaved()), "continued;today;");
  record.add(3, "yesterday");
  EXPECT_EQ(record.take_unsaved(), "");

  EXPECT_EQ(notes_in(record.take_latest()), "yesterday;");
  record.renew(1, [](std::string_view) { return true; });
  record.add(4, "today");
  EXPECT_EQ(notes_in(record.take_unsaved()), "loaded;today;");
}

TEST(Record, DamageAtAnyByteLosesOnlyThatNote) {
  Record before;
  before.add(1, "one");
  const std::string first = before.take_unsaved();
  before.add(2, "second");
  const std::string second = before.take_unsaved();
  for (size_t at = 0; at < first.size(); ++at) {
    std::string changed = first;
    changed[at] = static_cast<char>(changed[at] ^ 1);
    for (const std::string& damaged : {changed, first.substr(0, at)}) {
      Record after;
      after.load(damaged + second);
      ASSERT_EQ(after.take_latest(), second) << at;
    }
  }
}

TEST(CallMeanings, SpellingAndDefaultsDoNotCountButAnythingElseDoes) {
  const std::vector<Tool> tools = {make_tool("edit", "", R"({"properties": {
      "all": {"default": false},
      "edits": {"items": {"properties": {"count": {"default": 1}}}}}})")};
  CallMeanings meanings(tools);
  const auto same = [&](const char* a, const char* b) {
    return meanings.of({"1", "edit", a}) == meanings.of({"2", "edit", b});
  };
  EXPECT_TRUE(same(R"({"a":"é","b":[2]})", R"({ "b": [2.0], "a": "\u00e9", "all": false })"));
  EXPECT_TRUE(same(R"({"edits":[{}]})", R"({"edits":[{"count":1}]})"));
  EXPECT_TRUE(same("", "{}"));
  EXPECT_FALSE(same("{}", R"({"all":true})"));
  EXPECT_FALSE(same("{}", R"({"all":0})"));
  EXPECT_FALSE(same("{}", R"({"other":null})"));
  EXPECT_FALSE(same(R"({"a":1})", R"({"a":"1"})"));
  EXPECT_FALSE(same(R"({"a":1})", R"({"a":1.5})"));
  EXPECT_FALSE(same(R"({"a":[1,2]})", R"({"a":[2,1]})"));
  EXPECT_FALSE(same(R"({"a":"x"})", R"({"a":"x "})"));
  EXPECT_FALSE(same(R"({"a":)", R"({"b":)"));
  EXPECT_NE(meanings.of({"1", "edit", "{}"}), meanings.of({"1", "unknown", "{}"}));
}

}  // namespace
}  // namespace tokspur

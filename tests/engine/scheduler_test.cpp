#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include <functional>
#include <map>

namespace tokspur {
namespace {

constexpr RequestKind kMain = RequestKind::main;
constexpr RequestKind kAgent = RequestKind::sub_agent;
constexpr RequestKind kSide = RequestKind::side;
using testing::ElementsAre;

// Runs the scheduler against a made-up machine, whose plain step takes 10 ms.
class Scheduling : public testing::Test {
 protected:
  struct Client {
    std::vector<Token> prompt;
    size_t wanted = 0;
    size_t held = 0;  // which a suspension does not lose
    size_t made = 0;
    double last_token = 0;
    double longest_gap = 0;
  };

  static constexpr double kStep = 0.01;
  static constexpr double kRow = 0.001;  // of prefill
  static double flat(size_t rows) { return 1 + 0.02 * static_cast<double>(rows - 1); }
  static double steep(size_t rows) { return 1 + 0.4 * static_cast<double>(rows - 1); }

  void reset(const SchedulerLimits& limits) {
    scheduler = Scheduler(limits);
    clients.clear();
    seconds = 0;
  }
  Scheduler::Time now() const {
    return Scheduler::Time(std::chrono::hours(1)) +
           std::chrono::microseconds(int64_t(seconds * 1e6));
  }

  RequestId add(RequestKind kind, size_t prompt = 10, size_t wanted = SIZE_MAX, size_t shared = 0) {
    const RequestId id = clients.size() + 1;
    Client& client = clients[id] = {std::vector(prompt, static_cast<Token>(id)), wanted};
    std::fill_n(client.prompt.begin(), shared, 0);
    scheduler.add(id, kind, client.prompt, now());
    return id;
  }

  Step step(bool out_of_memory = false) {
    const Step step = scheduler.plan(now(), room);
    if (step.kind == Step::Kind::idle) return step;
    StepResult result = {.out_of_memory = out_of_memory};
    if (step.kind == Step::Kind::decode) result.seconds = kStep * cost(step.requests.size());
    for (const RequestId id : step.requests) {
      Client& client = clients[id];
      const bool starts = stages[id] == Stage::start;
      if (step.kind == Step::Kind::prefill && !starts) {
        const size_t rows = std::min<size_t>(step.rows, client.prompt.size() - client.held);
        result.seconds = std::max(kStep, kRow * static_cast<double>(rows));
        client.held += rows;
      }
      const bool decodes = client.held >= client.prompt.size();
      if (decodes && !starts && step.kind != Step::Kind::suspend && !out_of_memory) {
        if (client.made++ > 0) {
          client.longest_gap = std::max(client.longest_gap, seconds - client.last_token);
        }
        client.last_token = seconds + result.seconds;
      }
      stages[id] = decodes ? Stage::decode : Stage::prefill;
      if (step.kind == Step::Kind::suspend) stages[id] = Stage::start;
      result.positions.push_back({stages[id], client.held, client.prompt.size()});
    }
    seconds += result.seconds;
    scheduler.record(step, result, now());
    for (const RequestId id : step.requests) {
      if (clients[id].made < clients[id].wanted) continue;
      scheduler.remove(id);
      stages.erase(id);
      ended.push_back(id);
    }
    return step;
  }

  void run_for(double duration) {
    for (const double end = seconds + duration; seconds < end;) {
      if (step().kind == Step::Kind::idle) return;
    }
  }
  double pace(RequestId id) { return static_cast<double>(clients[id].made) * kStep / seconds; }

  Scheduler scheduler{{.parallel = 8, .prefill_rows = 2048}};
  std::function<double(size_t)> cost = flat;
  double seconds = 0;
  uint64_t room = UINT64_MAX;
  std::map<RequestId, Client> clients;
  std::map<RequestId, Stage> stages;
  std::vector<RequestId> ended;
};

TEST_F(Scheduling, OneAtATimeGoesByKindAndThenByArrival) {
  reset({.parallel = 1, .prefill_rows = 64});
  for (const RequestKind kind : {kSide, kAgent, kAgent}) add(kind, 10, 5);
  seconds = 1;
  for (const RequestKind kind : {kMain, RequestKind::compaction, kMain, kMain}) add(kind, 10, 5);
  scheduler.remove(7);
  while (ended.size() < 4) ASSERT_TRUE(step().alone);
  step();
  add(kMain, 10, 5);  // it waits for the sub-agent that has begun
  run_for(10);
  EXPECT_THAT(ended, ElementsAre(4, 5, 6, 2, 3, 8, 1));
}

TEST_F(Scheduling, EndlessMainRequestsStarveNothing) {
  const SchedulerLimits one_fits = {8, 64, 100, 100};
  for (const auto& [limits, kind, wait] : {std::tuple{SchedulerLimits{1, 64}, kAgent, 10},
                                           {{1, 64}, kSide, 60},
                                           {{2, 64}, kSide, 60},
                                           {one_fits, kAgent, 60}}) {
    reset(limits);
    stages.clear();
    for (int i = 0; i < 2; ++i) add(kMain, 10, 100);
    const RequestId other = add(kind, 10, 50);
    while (clients[other].made < 50 && seconds < 1000) {
      if (scheduler.waiting().size() < 2) add(kMain, 10, 100);
      step();
    }
    EXPECT_LT(seconds, wait + 12) << limits.parallel;
    EXPECT_GE(seconds, wait) << limits.parallel;
  }
}

TEST_F(Scheduling, SubAgentsShareEveryPassAndEqualTime) {
  for (int i = 0; i < 4; ++i) add(kAgent);
  run_for(10);
  for (RequestId id = 1; id <= 4; ++id) EXPECT_GT(pace(id), 0.98 / flat(4));

  const RequestId lengthy = add(kAgent, 100'000);
  run_for(20);
  EXPECT_NEAR(static_cast<double>(clients[lengthy].held) * kRow, 20.0 / 5, 0.3);
  EXPECT_LE(clients[1].longest_gap, 0.26);
}

TEST_F(Scheduling, TheInteractiveRequestKeepsItsPaceAtEveryMomentAndOthersGetTheRest) {
  for (const auto machine : {flat, steep}) {
    for (const size_t long_prompts : {0, 2}) {
      reset({.parallel = 8, .prefill_rows = 2048});
      stages.clear();
      cost = machine;
      for (int i = 0; i < 4; ++i) add(kAgent);
      for (size_t i = 0; i < long_prompts; ++i) add(kSide, 100'000);
      run_for(1);
      for (auto& [id, client] : clients) client.made = 0;
      const RequestId lead = add(kMain);
      for (seconds = 0; seconds < 30;) {
        run_for(0.05);
        ASSERT_GE(static_cast<double>(clients[lead].made + 2) * kStep, 0.85 * seconds);
      }
      EXPECT_GT(pace(1), machine == flat ? 0.8 : 0.05);
      if (long_prompts > 0) {
        EXPECT_GT(clients[6].held, 500);
      }
    }
  }
}

TEST_F(Scheduling, TheInteractivePromptFreezesNobody) {
  const RequestId agent = add(kAgent);
  run_for(1);
  const RequestId lead = add(kMain, 20'000, 1);
  run_for(20 / 0.85);
  EXPECT_EQ(clients[lead].made, 1);
  EXPECT_LE(clients[agent].longest_gap, 0.3);
}

TEST_F(Scheduling, TheInteractiveRequestTakesAPlaceOrMemoryAtOnce) {
  for (const SchedulerLimits& limits : {SchedulerLimits{2, 64}, {8, 64, 250, 100, 1}}) {
    reset(limits);
    stages.clear();
    for (int i = 0; i < 3; ++i) add(kAgent);
    run_for(1);
    EXPECT_EQ(scheduler.running().size(), 2);
    const RequestId lead = add(kMain, 10, 20);
    const Step first = step();
    EXPECT_EQ(first.kind, Step::Kind::suspend);
    EXPECT_THAT(first.requests, ElementsAre(2));
    run_for(0.25);
    EXPECT_EQ(clients[lead].made, 20);
    run_for(1);
    EXPECT_EQ(scheduler.waiting().front()->id, 3);
  }
}

TEST_F(Scheduling, WhenMemoryRunsOutTheLatestWaitsUntilAnotherEnds) {
  for (int i = 0; i < 3; ++i) add(kAgent, 10, 200);
  run_for(1);
  step(true);
  run_for(0.5);
  EXPECT_THAT(scheduler.waiting(), ElementsAre(testing::Field(&Scheduler::Job::id, 3)));
  run_for(10);
  EXPECT_THAT(ended, ElementsAre(1, 2, 3));
}

TEST_F(Scheduling, RunningRequestsLeaveRoomForBodiesAndConstraints) {
  reset({.parallel = 8, .prefill_rows = 64, .sequence_bytes = 100});
  for (int i = 0; i < 8; ++i) add(kAgent);
  for (const auto& [bytes, running] : {std::pair{1000, 5}, {700, 5}, {500, 3}, {0, 1}, {2000, 8}}) {
    room = bytes;
    run_for(1);
    EXPECT_EQ(scheduler.running().size(), running) << bytes;
  }
}

TEST_F(Scheduling, APrefixThatIsBeingPrefilledIsWaitedFor) {
  reset({.parallel = 8, .prefill_rows = 100});
  add(kAgent, 3000, SIZE_MAX, 1000);
  const RequestId alike = add(kAgent, 1100, SIZE_MAX, 1000);
  const RequestId unlike = add(kSide, 50);
  while (clients[1].held < 1000) {
    ASSERT_EQ(stages[alike], Stage::start);
    step();
  }
  EXPECT_GT(clients[unlike].made, 0);
  run_for(0.5);
  EXPECT_NE(stages[alike], Stage::start);
}

}  // namespace
}  // namespace tokspur

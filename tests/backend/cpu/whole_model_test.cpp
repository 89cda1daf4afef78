#include "backend/cpu/cpu_subjects.h"
#include "support/model_suite.h"

namespace tokspur {

INSTANTIATE_TEST_SUITE_P(Cpu, ModelSuite, testing::ValuesIn(cpu_subjects(SuiteSize::full)),
                         testing::PrintToStringParamName());

}  // namespace tokspur

// The reference must keep the promise of invariance too. Its values are checked against
// transformers and llama.cpp in tests/model.
#include "backend/reference/reference_backend.h"
#include "support/operator_suite.h"

namespace tokspur {

INSTANTIATE_TEST_SUITE_P(Reference, OperatorSuite,
                         testing::Values(BackendUnderTest{.name = "small",
                                                          .make = make_reference_backend,
                                                          .size = SuiteSize::small}),
                         testing::PrintToStringParamName());

}  // namespace tokspur

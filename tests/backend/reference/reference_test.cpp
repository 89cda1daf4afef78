// The reference too must give the same bytes by any route. Its values are checked against
// transformers and llama.cpp in tests/model.
#include "backend/reference/reference_backend.h"
#include "support/model_suite.h"
#include "support/operator_suite.h"

namespace tokspur {
namespace {

BackendUnderTest reference() {
  return {.name = "small", .make = make_reference_backend, .size = SuiteSize::small};
}

INSTANTIATE_TEST_SUITE_P(Reference, OperatorSuite, testing::Values(reference()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Reference, ModelSuite, testing::Values(reference()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tokspur

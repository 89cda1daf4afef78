// The tests that every back end must pass: each operator against the reference, and the same bytes
// by any route. Link tokspur_operator_suite, then:
//
//   INSTANTIATE_TEST_SUITE_P(Cpu, OperatorSuite, testing::Values(BackendUnderTest{...}),
//                            testing::PrintToStringParamName());
#pragma once

#include "support/backend_under_test.h"

namespace tokspur {

class OperatorSuite : public BackendTest {};

}  // namespace tokspur

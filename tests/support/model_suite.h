// The tests that a whole model must pass on every back end: any two routes to the same tokens give
// the same logits, bit for bit. Link tokspur_model_suite, and instantiate ModelSuite in the same
// way as OperatorSuite. It makes no use of tolerances.
#pragma once

#include "support/backend_under_test.h"

namespace tokspur {

class ModelSuite : public BackendTest {};

}  // namespace tokspur

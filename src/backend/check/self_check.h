// Runs every kernel of a back end, in a second or two: against the reference, and against itself by
// other routes, which must give the same bytes.
#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/check/deviation.h"

namespace tokspur {

struct CheckResult {
  std::string name;
  double largest_error = 0;  // in the terms of Tolerances
  double tolerance = 0;      // 0 where the bytes must be the same
  std::string failure;       // the first case that failed and how, or empty
};

// A device that fails, rather than answers wrongly, throws.
std::vector<CheckResult> self_check(Backend& backend, const Tolerances& tolerances);

struct CheckCase;
// One of those checks, in both phases.
CheckResult check_operator(Backend& backend, const char* name, const std::vector<CheckCase>& cases,
                           double tolerance);

// "NAME: FAILURE" of the first result that failed, or empty.
std::string first_failure(const std::vector<CheckResult>& results);

}  // namespace tokspur

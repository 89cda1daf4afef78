#include "backend/check/deviation.h"

#include <cmath>

namespace tokspur {

Deviation largest_deviation(const std::vector<float>& got, const std::vector<float>& want,
                            const std::vector<float>& addend, size_t width) {
  Deviation largest;
  for (size_t first = 0; first < want.size(); first += width) {
    double squares = 0;
    for (size_t i = first; i < first + width; ++i) {
      squares += std::pow(double{want[i]} - (addend.empty() ? 0 : addend[i]), 2);
    }
    const double size = std::sqrt(squares / static_cast<double>(width));
    for (size_t i = first; i < first + width; ++i) {
      // The sum with x may round either way, however exact the operator is.
      const double error = std::abs(double{got[i]} - want[i]) - 0x1p-23 * std::abs(want[i]);
      const double share = std::isfinite(error) ? error / (size + 1e-30) : INFINITY;
      if (share > largest.share) largest = {share, first / width, i - first};
    }
  }
  return largest;
}

}  // namespace tokspur

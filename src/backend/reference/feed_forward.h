// The feed-forward layer, dense or with experts.
#pragma once

#include "backend/reference/maths.h"

namespace tokspur::reference {

// The layer's output for each of its normalised inputs.
std::vector<Vector> feed_forward_outputs(const FeedForward& layer,
                                         const std::vector<Vector>& inputs);

}  // namespace tokspur::reference

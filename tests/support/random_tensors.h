#pragma once

#include "backend/check/random_tensors.h"

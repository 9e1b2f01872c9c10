// A step that reads or writes compressed values.
#pragma once

#include "run/memory_space.h"

namespace allfold::detail {

void runCompressedStep(const Call& call, const Reducer& reducer, const Operands& operands);

}  // namespace allfold::detail

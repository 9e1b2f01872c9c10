#pragma once

#include <gloo/context.h>

namespace allfold::detail {

/// Gloo hands a write that found its peer dead to the TCP device's I/O thread, which tries again
/// without MSG_NOSIGNAL. After this call, that cannot end the process.
void blockSigpipeOnIoThread(::gloo::Context& context);

}  // namespace allfold::detail

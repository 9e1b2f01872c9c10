// Gloo installs transport/tcp/pair.h but not this header, which it includes. These names let it
// compile. allfold uses only members of the pair that lie before any of these types.
#pragma once

namespace gloo {

template <typename T>
class WeakNonOwningPtr {};

template <typename T>
class NonOwningPtr;

}  // namespace gloo

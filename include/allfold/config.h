// What the other headers share. Each includes this one first.
#pragma once

#if __cplusplus < 202002L
#error "allfold needs C++20: compile with -std=c++20"
// A compiler goes on after that, into hundreds of further errors, but it stops at a missing file.
#include <allfold/needs -std=c++20>
#endif

#define ALLFOLD_API [[gnu::visibility("default")]]

#ifdef __CUDACC__
#define ALLFOLD_HOST_DEVICE __host__ __device__
#else
#define ALLFOLD_HOST_DEVICE
#endif

// The check of the language version, and the macros that the other public headers share.
#pragma once

#if __cplusplus < 202002L
#error "allfold needs C++20: compile with -std=c++20"
// A compiler continues after #error and prints hundreds of further errors. Including a file that
// does not exist makes it stop.
#include <allfold/needs -std=c++20>
#endif

#define ALLFOLD_API [[gnu::visibility("default")]]

#ifdef __CUDACC__
#define ALLFOLD_HOST_DEVICE __host__ __device__
#else
#define ALLFOLD_HOST_DEVICE
#endif

// Macros that the other headers share.
#pragma once

#define ALLFOLD_API [[gnu::visibility("default")]]

#ifdef __CUDACC__
#define ALLFOLD_HOST_DEVICE __host__ __device__
#else
#define ALLFOLD_HOST_DEVICE
#endif

// Macros that the other headers share.
#pragma once

#define ALLFOLD_API [[gnu::visibility("default")]]

/// For a function that reads all of an Options. Programs that were compiled with a shorter one call
/// the symbol without the tag.
#define ALLFOLD_READS_OPTIONS [[gnu::abi_tag("options2")]]

#ifdef __CUDACC__
#define ALLFOLD_HOST_DEVICE __host__ __device__
#else
#define ALLFOLD_HOST_DEVICE
#endif

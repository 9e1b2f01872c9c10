# shellcheck shell=bash
# Open MPI's best settings that we know of for one host, for scripts to source. A value that is set
# already stays.

# Copying through shared memory beats the kernel's single copy, and needs no reply up to 32 KiB.
export OMPI_MCA_btl_vader_single_copy_mechanism=${OMPI_MCA_btl_vader_single_copy_mechanism-none}
export OMPI_MCA_btl_vader_eager_limit=${OMPI_MCA_btl_vader_eager_limit-32768}

# Open MPI allocates a temporary buffer in each call. With these, malloc keeps its pages.
export MALLOC_MMAP_THRESHOLD_=${MALLOC_MMAP_THRESHOLD_-1073741824}
export MALLOC_TRIM_THRESHOLD_=${MALLOC_TRIM_THRESHOLD_-2147483648}

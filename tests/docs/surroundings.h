// What the manual's fragments take for granted.
#pragma once

#include <allfold/cuda_custom.h>
#include <allfold/exact.h>
#include <allfold/gloo_mpi.h>
#include <allfold/mpi.h>
#include <allfold/scalar.h>
#include <allfold/shards.h>

#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/file_store.h>

#include <iostream>
#include <numeric>

struct Surroundings {
  allfold::Communicator comm;
  std::shared_ptr<gloo::Context> context;
  gloo::AllreduceOptions options;
  cudaStream_t stream;
  const float* in;
  float* out;
  float* data;
  float* gradients;
  float* matrix;
  int count;
  int rank;
  int size;
  size_t rows;
  ptrdiff_t pitch;
};

#include "calls.h"

namespace bench {
namespace {

Call prepareAllfoldVariable(allfold::Collectives& calls, const Workload& workload, const void* in,
                            void* out, allfold::DataType type, size_t parts) {
  std::vector<size_t> counts = workload.counts();
  for (size_t& count : counts) {
    count *= workload.reduces() ? 1 : parts;
  }
  const void* from = workload.ownBlock(in);
  void* to = workload.ownBlock(out);
  switch (workload.collective) {
    case Collective::reduceScatter:
      return [=, &calls] { calls.reduceScatterv(in, to, counts, workload.reduction); };
    case Collective::allgather:
      return [=, &calls] { calls.allgatherv(from, out, counts, type); };
    case Collective::gather:
      return [=, &calls] { calls.gatherv(from, out, counts, type, workload.root); };
    case Collective::scatter:
      return [=, &calls] { calls.scatterv(in, to, counts, type, workload.root); };
    default:
      return [=, &calls] { calls.alltoallv(in, out, counts, counts, type); };
  }
}

}  // namespace

Start prepareAllfoldAsync(allfold::Collectives& calls, const Workload& workload, const void* in,
                          void* out) {
  return [=, &calls]() -> Call {
    const auto request = std::make_shared<allfold::Request>(
        calls.allreduceAsync(in, out, workload.count, workload.reduction));
    return [request] { request->wait(); };
  };
}

Call prepareAllfold(allfold::Collectives& calls, const Workload& workload, const void* in,
                    void* out) {
  const allfold::Reduction reduction = workload.reduction;
  const allfold::DataType type = reduction.type().value_or(allfold::DataType::uint8);
  const size_t parts = reduction.elementSize() / sizeOf(type);
  const size_t count = workload.count;
  const size_t block = workload.blockCount();
  if (workload.variable) {
    return prepareAllfoldVariable(calls, workload, in, out, type, parts);
  }
  switch (workload.collective) {
    case Collective::allreduce:
      return [=, &calls] { calls.allreduce(in, out, count, reduction); };
    case Collective::reduceScatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.reduceScatter(in, out, block, reduction); };
    case Collective::allgather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.allgather(in, out, block * parts, type); };
    case Collective::reduce:
      return [=, &calls] { calls.reduce(in, out, count, reduction, workload.root); };
    case Collective::broadcast:
      return [=, &calls] { calls.broadcast(out, count * parts, type, workload.root); };
    case Collective::alltoall:
      return [=, &calls] { calls.alltoall(in, out, block * parts, type); };
    case Collective::gather:
      in = workload.ownBlock(in);
      return [=, &calls] { calls.gather(in, out, block * parts, type, workload.root); };
    case Collective::scatter:
      out = workload.ownBlock(out);
      return [=, &calls] { calls.scatter(in, out, block * parts, type, workload.root); };
    default:
      return [&calls] { calls.barrier(); };
  }
}

}  // namespace bench

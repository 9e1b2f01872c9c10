// Calls on host memory from a file that nvcc compiles, since it rewrites the headers' host code.
#include <vector>

#include "ranks/world.h"

namespace allfold::test {
namespace {

TEST(CompiledByNvcc, FusedCallsAndViewsKeepTheirArguments) {
  Communicator comm = connect();
  const int size = comm.size();
  const Reduction sum(DataType::int32, Op::sum);
  std::vector<int> values(5, 1);
  const std::vector<Buffer> buffers{{&values[0], &values[0], 1}, {&values[2], &values[2], 1}};
  comm.allreduce(buffers, sum);
  comm.allreduceAsync(buffers, sum).wait();
  const View<int> odd(&values[1], {2}, {2});
  comm.reduce(odd, odd, sum, size - 1);
  const int reduced = comm.rank() == size - 1 ? size : 1;
  EXPECT_EQ(values, std::vector<int>({size * size, reduced, size * size, reduced, 1}));
}

}  // namespace
}  // namespace allfold::test

// Solves Poisson's equation on a square by conjugate gradients. Its dot products are exact, so it
// takes the same iterations and ends in the same bits on any number of ranks:
//
//     mpirun -np 5 build/bin/example_conjugate_gradient
#include <allfold/exact.h>
#include <allfold/mpi.h>

#include <bit>
#include <iostream>
#include <vector>

namespace {

constexpr size_t kSide = 60;
using Vector = std::vector<double>;

/// A rank's rows of the grid, which are zero beyond its edges.
class Strip {
 public:
  Strip(int rank, int size)
      : first_(kSide * rank / size),
        rows_(kSide * (rank + 1) / size - first_),
        above_(rank > 0 ? rank - 1 : MPI_PROC_NULL),
        below_(rank + 1 < size ? rank + 1 : MPI_PROC_NULL) {}

  size_t count() const { return rows_ * kSide; }

  /// The position in the whole grid of this rank's element.
  size_t position(size_t i) const { return first_ * kSide + i; }

  /// The five-point Laplacian. Each element adds its neighbours in one order, wherever they live.
  Vector laplacian(const Vector& v) const {
    Vector padded(count() + 2 * kSide);
    std::ranges::copy(v, padded.begin() + kSide);
    swapRows(v.data(), above_, &padded[count() + kSide], below_);
    swapRows(&v[count() - kSide], below_, padded.data(), above_);
    Vector result(count());
    for (size_t i = 0; i < count(); ++i) {
      const double left = i % kSide > 0 ? v[i - 1] : 0;
      const double right = i % kSide < kSide - 1 ? v[i + 1] : 0;
      result[i] = 4 * v[i] - left - right - padded[i] - padded[i + 2 * kSide];
    }
    return result;
  }

 private:
  static void swapRows(const double* sent, int to, double* received, int from) {
    MPI_Sendrecv(sent, kSide, MPI_DOUBLE, to, 0, received, kSide, MPI_DOUBLE, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

  size_t first_;
  size_t rows_;
  int above_;
  int below_;
};

bool solve(allfold::Communicator& comm) {
  const Strip strip(comm.rank(), comm.size());
  const auto dot = [&](const Vector& a, const Vector& b) {
    return allfold::exactDot(comm, a.data(), b.data(), a.size());
  };
  Vector x(strip.count());
  Vector residual(strip.count());
  for (size_t i = 0; i < x.size(); ++i) {
    residual[i] = 1 / static_cast<double>(1 + strip.position(i) % 17);
  }
  Vector direction = residual;
  double squared = dot(residual, residual);
  int iterations = 0;
  for (const double goal = squared * 1e-24; squared > goal; ++iterations) {
    if (iterations == kSide * kSide) {
      return false;
    }
    const Vector image = strip.laplacian(direction);
    const double step = squared / dot(direction, image);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] += step * direction[i];
      residual[i] -= step * image[i];
    }
    const double before = std::exchange(squared, dot(residual, residual));
    for (size_t i = 0; i < x.size(); ++i) {
      direction[i] = residual[i] + squared / before * direction[i];
    }
  }

  uint64_t digest = 0;  // Any one bit of the solution would change it.
  for (size_t i = 0; i < x.size(); ++i) {
    digest += std::bit_cast<uint64_t>(x[i]) * (2 * strip.position(i) + 1);
  }
  comm.allreduce(&digest, &digest, 1, allfold::Op::sum);
  if (comm.rank() == 0) {
    std::cout << iterations << " iterations, squared residual " << std::hexfloat << squared
              << ", solution " << std::hex << digest << '\n';
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  const bool solved = std::cmp_less_equal(comm.size(), kSide) && solve(comm);
  if (!solved) {
    std::cerr << "no solution; it takes at most " << kSide << " ranks\n";
  }
  MPI_Finalize();
  return solved ? 0 : 1;
}

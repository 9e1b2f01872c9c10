// A reducer that does not commute: the product of the ranks' 2x2 matrices, in rank order. The same
// registration serves a Communicator and MPI's own allreduce.
#include "example.h"

namespace {

struct Matrix {
  uint64_t a, b, c, d;

  bool operator==(const Matrix&) const = default;
};

Matrix operator*(const Matrix& x, const Matrix& y) {
  return {x.a * y.a + x.b * y.c, x.a * y.b + x.b * y.d, x.c * y.a + x.d * y.c,
          x.c * y.b + x.d * y.d};
}

// One step of the continued fraction 1 + 1/(2 + 1/(3 + ...)).
Matrix stepOf(int rank) {
  return {static_cast<uint64_t>(rank) + 1, 1, 1, 0};
}

bool example(allfold::Communicator& comm, std::ostream& out) {
  const auto product = allfold::registerReducer<Matrix>("matrix-product", allfold::Commutes::no,
                                                        std::multiplies<>());
  const Matrix own = stepOf(comm.rank());
  Matrix byAllfold{};
  Matrix byMpi{};
  comm.allreduce(&own, &byAllfold, 1, product);
  MPI_Allreduce(&own, &byMpi, 1, allfold::mpiDatatype(product), allfold::mpiOp(product),
                MPI_COMM_WORLD);

  Matrix expected = stepOf(0);
  for (int rank = 1; rank < comm.size(); ++rank) {
    expected = expected * stepOf(rank);
  }
  out << "the continued fraction is " << byAllfold.a << '/' << byAllfold.c;
  return byAllfold == expected && byMpi == expected;
}

}  // namespace

int main() {
  return runExample(example);
}

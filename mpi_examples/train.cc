// Data-parallel logistic regression with bfloat16 gradients: mpirun -np 3 build/bin/example_train
//
// Each rank sees its own samples. Every rank gets the same bits from allreduce, so their copies of
// the weights never drift apart.
#include <allfold/mpi.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <numeric>
#include <random>

namespace {

constexpr size_t kFeatures = 256;
constexpr int kBatch = 32;
constexpr int kSteps = 300;
constexpr float kLearningRate = 0.5F;

using Vector = std::array<float, kFeatures>;

Vector randomVector(std::mt19937& random) {
  Vector vector;
  std::normal_distribution<float> normal;
  std::ranges::generate(vector, [&] { return normal(random); });
  return vector;
}

float dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

/// The mean loss of a fresh batch, which `teacher` labels, and its gradient.
float backward(const Vector& weights, const Vector& teacher, std::mt19937& random,
               Vector& gradient) {
  float loss = 0;
  gradient.fill(0);
  for (int i = 0; i < kBatch; ++i) {
    const Vector sample = randomVector(random);
    const float label = dot(teacher, sample) > 0 ? 1 : -1;
    const float margin = label * dot(weights, sample);
    loss += std::log1p(std::exp(-margin)) / kBatch;
    const float slope = -label / (1 + std::exp(margin)) / kBatch;
    for (size_t j = 0; j < kFeatures; ++j) {
      gradient[j] += slope * sample[j];
    }
  }
  return loss;
}

bool train(allfold::Communicator& comm) {
  std::mt19937 common(1);
  const Vector teacher = randomVector(common);
  std::mt19937 random(static_cast<unsigned>(2 + comm.rank()));
  const auto ranks = static_cast<float>(comm.size());
  Vector weights{};
  float firstLoss = 0;
  float loss = 0;
  for (int step = 0; step <= kSteps; ++step) {
    Vector gradient;
    loss = backward(weights, teacher, random, gradient) / ranks;

    std::array<allfold::bfloat16, kFeatures> narrow{};
    std::ranges::transform(gradient, narrow.begin(), [](float x) { return allfold::bfloat16(x); });
    comm.allreduce(narrow.data(), narrow.data(), kFeatures, allfold::Op::sum);
    for (size_t j = 0; j < kFeatures; ++j) {
      weights[j] -= kLearningRate * static_cast<float>(narrow[j]) / ranks;
    }

    if (step % 50 == 0) {
      comm.allreduce(&loss, &loss, 1, allfold::Op::sum);
      firstLoss = step == 0 ? loss : firstLoss;
      if (comm.rank() == 0) {
        std::cout << "step " << step << ", loss " << loss << '\n';
      }
    }
  }

  Vector least;
  Vector greatest;
  comm.allreduce(weights.data(), least.data(), kFeatures, allfold::Op::min);
  comm.allreduce(weights.data(), greatest.data(), kFeatures, allfold::Op::max);
  if (comm.rank() == 0) {
    std::cout << "the ranks' weights " << (least == greatest ? "are identical" : "DIFFER") << '\n';
  }
  return least == greatest && loss < firstLoss / 2;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  allfold::Communicator comm = allfold::fromMpi(MPI_COMM_WORLD);
  const bool learned = train(comm);
  MPI_Finalize();
  return learned ? 0 : 1;
}

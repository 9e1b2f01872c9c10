// Which backend takes CUDA tensors, with threads for ranks and no GPU. It prints each rank's route.
// Each argument is a rank: its GPU, and then + if the kernels run there.
#include "gpu_route.h"

#include <atomic>
#include <barrier>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

int main(int count, char** arguments) {
  const std::vector<std::string> ranks(arguments + 1, arguments + count);
  std::vector<allfold::pytorch::GpuRoute> routes(ranks.size());
  std::atomic<int> exchanges = 0;
  std::atomic<bool> all = true;
  std::barrier arrived(count - 1);
  const auto onAllRanks = [&](bool here) {
    ++exchanges;
    if (!here) {
      all = false;
    }
    arrived.arrive_and_wait();
    return all.load();
  };
  std::vector<std::jthread> threads;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    threads.emplace_back([&, rank] {
      const int first = std::stoi(ranks[rank]);
      const auto runsOn = [&](int gpu) { return (gpu == first) == ranks[rank].ends_with('+'); };
      routes[rank].choose(first, runsOn, onAllRanks);
      routes[rank].choose(first + 1, runsOn, onAllRanks);  // A tensor on a second GPU.
    });
  }
  threads.clear();
  for (const auto& route : routes) {
    std::cout << (route.gpu() ? std::to_string(*route.gpu()) : "gloo") << ' ';
  }
  std::cout << "after " << exchanges / (count - 1) << " exchange";
}

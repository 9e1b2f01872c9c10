// Started by scripts/run-ranks.
#include <allfold/gloo.h>

#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstdlib>
#include <filesystem>

#include "ranks/gloo_world.h"

namespace allfold::test {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) {
    throw std::runtime_error("start this with scripts/run-ranks");
  }
  return value;
}

std::shared_ptr<::gloo::Context>& sharedContext() {
  static std::shared_ptr<::gloo::Context> context;
  return context;
}

}  // namespace

int worldRank() {
  return std::stoi(variable("RANK"));
}
int worldSize() {
  return std::stoi(variable("WORLD_SIZE"));
}

std::shared_ptr<::gloo::Context> connectContext() {
  static int contexts = 0;
  const std::string folder = variable("STORE") + "/" + std::to_string(contexts++);
  std::filesystem::create_directories(folder);
  ::gloo::transport::tcp::attr where;
  where.iface = variable("INTERFACE");
  where.ai_family = AF_INET;
  return connectGloo(worldRank(), worldSize(),
                     std::make_shared<::gloo::rendezvous::FileStore>(folder),
                     ::gloo::transport::tcp::CreateDevice(where), std::chrono::minutes(2));
}

Communicator connect(const Options& options) {
  return fromGloo(sharedContext(), options);
}

}  // namespace allfold::test

int main(int argc, char** argv) {
  allfold::test::sharedContext() = allfold::test::connectContext();
  const int status = allfold::test::runTests(argc, argv);
  allfold::test::sharedContext().reset();
  return status;
}

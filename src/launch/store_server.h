// Rank 0's store, for a job whose launcher has none. It lasts only until the ranks have connected.
#pragma once

#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/descriptor.h"

namespace allfold::detail {

class StoreServer {
 public:
  /// Listens only on `address`, not on every interface.
  StoreServer(const std::string& address, const std::string& port);
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;

  /// Gives the clients a moment to finish, since they may have yet to read why the job has failed.
  ~StoreServer();

 private:
  struct Client {
    Descriptor socket;
    std::string received{};  // The bytes of a request that is not complete yet.
    std::string unsent{};
    bool isValidated = false;
  };

  void serve() noexcept;
  void servePolled();

  /// Both return false if the client has gone, or does not speak the protocol.
  bool talkTo(Client& client);
  bool answer(Client& client);

  Descriptor listener_;
  std::atomic<bool> isEnding_{false};  // Sequentially consistent: it is rarely touched.
  std::vector<Client> clients_;        // Only the server's thread uses clients_, values_ and sums_.
  std::map<std::string, std::string, std::less<>> values_;
  std::map<std::string, int64_t, std::less<>> sums_;
  std::thread thread_;
};

}  // namespace allfold::detail

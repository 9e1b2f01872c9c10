// Connects a Gloo context through MPI, for builds of Gloo without gloo::mpi. Header-only: the
// program links Gloo and MPI itself.
#pragma once

#include <allfold/gloo.h>

#include <gloo/transport/tcp/device.h>
#include <mpi.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace allfold {
namespace detail {

inline void requireMpi(int status) {
  if (status != MPI_SUCCESS) {
    throw Error(ErrorCode::system, "MPI failed while connecting Gloo");
  }
}

/// A Gloo rendezvous store over MPI. All of Gloo's ranks set their keys at the same points, and
/// before they read the other ranks' keys. So set() can be an allgather, and get() and wait() need
/// no communication.
class MpiStore final : public ::gloo::rendezvous::Store {
 public:
  MpiStore(MPI_Comm comm, int size) : comm_(comm), size_(static_cast<size_t>(size)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const auto keys = allgather({key.begin(), key.end()});
    const auto values = allgather(data);
    for (size_t rank = 0; rank < size_; ++rank) {
      entries_[{keys[rank].begin(), keys[rank].end()}] = values[rank];
    }
  }

  std::vector<char> get(const std::string& key) override { return entries_.at(key); }

  using Store::wait;
  void wait(const std::vector<std::string>& /*keys*/) override {}

 private:
  std::vector<std::vector<char>> allgather(const std::vector<char>& own) const {
    const int length = static_cast<int>(own.size());
    std::vector<int> lengths(size_);
    requireMpi(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, comm_));
    std::vector<int> starts(size_ + 1);
    for (size_t rank = 0; rank < size_; ++rank) {
      starts[rank + 1] = starts[rank] + lengths[rank];
    }
    std::vector<char> all(static_cast<size_t>(starts.back()));
    requireMpi(MPI_Allgatherv(own.data(), length, MPI_CHAR, all.data(), lengths.data(),
                              starts.data(), MPI_CHAR, comm_));
    std::vector<std::vector<char>> parts(size_);
    for (size_t rank = 0; rank < size_; ++rank) {
      parts[rank].assign(all.begin() + starts[rank], all.begin() + starts[rank + 1]);
    }
    return parts;
  }

  MPI_Comm comm_;
  size_t size_;
  std::map<std::string, std::vector<char>> entries_;
};

inline bool isOneHost(MPI_Comm comm, int size) {
  MPI_Comm host = MPI_COMM_NULL;
  int hostSize = 0;
  requireMpi(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
  MPI_Comm_size(host, &hostSize);
  MPI_Comm_free(&host);
  return hostSize == size;
}

}  // namespace detail

/// A connected Gloo context with the ranks of `comm`. Collective; Gloo's own exceptions pass
/// through. Without a device it uses TCP: on loopback if all ranks share a host, and otherwise at
/// the address of the host's name.
inline std::shared_ptr<::gloo::Context> connectGloo(
    MPI_Comm comm, std::shared_ptr<::gloo::transport::Device> device = nullptr) {
  int inter = 0;
  detail::requireMpi(MPI_Comm_test_inter(comm, &inter));
  if (inter != 0) {
    throw Error(ErrorCode::invalidArgument, "connectGloo: an intercommunicator is not supported");
  }
  int rank = 0;
  int size = 0;
  detail::requireMpi(MPI_Comm_rank(comm, &rank));
  detail::requireMpi(MPI_Comm_size(comm, &size));
  const bool oneHost = detail::isOneHost(comm, size);
  if (!device) {
    device = ::gloo::transport::tcp::CreateDevice(oneHost ? "127.0.0.1" : "");
  }
  return connectGloo(rank, size, std::make_shared<detail::MpiStore>(comm, size), std::move(device));
}

}  // namespace allfold

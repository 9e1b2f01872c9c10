// Sends, receives and their requests.
#include <memory>
#include <utility>

#include "c/calls.h"

// NOLINTBEGIN(readability-identifier-naming): C names.
struct allfold_open_call {
  allfold::Request request;
};

namespace allfold::c {
namespace {

DataType dataTypeFrom(allfold_type type) {
  if (type < 0 || type > ALLFOLD_BOOL) {
    detail::refuse("the type is not one of allfold's; a struct travels as ALLFOLD_UINT8");
  }
  return static_cast<DataType>(type);
}

// The handle is allocated before the call starts. If the allocation failed afterwards, destroying
// the request would block until the call ended.
template <typename Start>
allfold_status startRequest(allfold_request* request, Start start) {
  return guarded([&] {
    required(request, "the place for the request") = nullptr;
    auto call = std::make_unique<allfold_open_call>();
    call->request = start();
    *request = call.release();
  });
}

}  // namespace
}  // namespace allfold::c

using namespace allfold;
using namespace allfold::c;

allfold_status allfold_send(allfold_comm comm, const void* data, size_t count, allfold_type type,
                            int peer, int tag) {
  return guarded([&] { communicatorOf(comm).send(data, count, dataTypeFrom(type), peer, tag); });
}

allfold_status allfold_receive(allfold_comm comm, void* data, size_t count, allfold_type type,
                               int peer, int tag, size_t* received) {
  return guarded([&] {
    const size_t came = communicatorOf(comm).receive(data, count, dataTypeFrom(type), peer, tag);
    if (received != nullptr) {
      *received = came;
    }
  });
}

allfold_status allfold_send_async(allfold_comm comm, const void* data, size_t count,
                                  allfold_type type, int peer, int tag, allfold_request* request) {
  return startRequest(request, [&] {
    return communicatorOf(comm).sendAsync(data, count, dataTypeFrom(type), peer, tag);
  });
}

allfold_status allfold_receive_async(allfold_comm comm, void* data, size_t count, allfold_type type,
                                     int peer, int tag, allfold_request* request) {
  return startRequest(request, [&] {
    return communicatorOf(comm).receiveAsync(data, count, dataTypeFrom(type), peer, tag);
  });
}

allfold_status allfold_wait(allfold_request* request) {
  return guarded([&] {
    if (const std::unique_ptr<allfold_open_call> call{
            std::exchange(required(request, "the request"), nullptr)}) {
      call->request.wait();
    }
  });
}

allfold_status allfold_test(allfold_request* request) {
  return guarded([&] {
    std::unique_ptr<allfold_open_call> call(
        std::exchange(required(request, "the request"), nullptr));
    if (call && !call->request.test()) {
      *request = call.release();
    }
  });
}
// NOLINTEND(readability-identifier-naming)

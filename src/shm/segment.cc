#include "shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/limits.h"
#include "base/text.h"

namespace allfold::detail {
namespace {

[[noreturn]] void fail(const char* action, int error) {
  throw systemError(action, error);
}

template <typename Function>
auto check(const char* action, Function call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  if (result < 0) {
    fail(action, errno);
  }
  return result;
}

// Using more than there is would wake the OOM killer instead of failing.
void checkFits(size_t bytes, size_t room, const char* kind) {
  if (bytes > room) {
    throw Error(ErrorCode::system, concat("cannot allocate ", bytes,
                                          " bytes: the machine's memory, or the limit of the ",
                                          "container, ", kind, ' ', room));
  }
}

Mapping map(size_t bytes, int flags, int fd) {
  // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): no caller asks for 0 bytes.
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (memory == MAP_FAILED) {
    fail("map memory", errno);
  }
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) { munmap(start, bytes); }};
}

struct SocketAddress {
  sockaddr_un raw{AF_UNIX, {}};
  socklen_t length;

  explicit SocketAddress(uint64_t address) {
    const std::string text = '\0' + ("allfold-" + std::to_string(address));
    text.copy(raw.sun_path, sizeof(raw.sun_path));
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + text.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&raw); }
};

/// A token, with room for one descriptor.
struct Letter {
  uint64_t token = 0;
  iovec content{&token, sizeof(token)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};

  Letter() {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Letter(const Letter&) = delete;
  Letter& operator=(const Letter&) = delete;
};

}  // namespace

Descriptor createSegment(size_t bytes) {
  // Not the container's limit, since each rank's part may count against another.
  checkFits(bytes, static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)), "is");
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail("create shared memory", EFBIG);  // Trying would raise SIGXFSZ.
  }
  Descriptor segment(check("create shared memory", [] {
    return memfd_create("allfold", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  }));
  const int fd = segment.get();
  check("protect shared memory", [&] { return fchmod(fd, S_IRUSR | S_IWUSR); });
  check("size shared memory", [&] { return ftruncate(fd, static_cast<off_t>(bytes)); });
  check("seal shared memory", [&] { return fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW); });
  return segment;
}

Mapping mapSegment(const Descriptor& segment, size_t partBytes, size_t parts, size_t own) {
  struct stat status{};
  check("inspect shared memory", [&] { return fstat(segment.get(), &status); });
  if (static_cast<size_t>(status.st_size) != partBytes * parts) {
    fail("use shared memory of another size", EINVAL);
  }
  // In steps, because a signal undoes the whole of an interrupted call.
  constexpr size_t kStep = 16 * kPartAlignment;
  for (size_t done = 0, checkedTo = 0; done < partBytes; done += kStep) {
    if (done >= checkedTo) {  // The other ranks may be committing theirs out of the same memory.
      const size_t available = memoryAvailable();
      checkFits(partBytes - done + parts * kStep, available, "leaves");
      checkedTo = done + available / parts / 2;
    }
    check("commit shared memory", [&] {
      return fallocate(segment.get(), 0, static_cast<off_t>(own * partBytes + done),
                       static_cast<off_t>(std::min(kStep, partBytes - done)));
    });
  }
  return map(partBytes * parts, MAP_SHARED, segment.get());
}

Mapping mapPrivate(size_t bytes) {
  checkFits(bytes, memoryLimit(), "is");
  return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

uint64_t randomNumber() {
  uint64_t number = 0;
  check("get a random number", [&] { return getrandom(&number, sizeof(number), 0); });
  return number;
}

Mailbox::Mailbox()
    : socket_(check("open a Unix socket",
                    [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); })),
      address_(randomNumber()) {
  const SocketAddress own(address_);
  check("bind a Unix socket", [&] { return bind(socket_.get(), own.get(), own.length); });
}

void Mailbox::listenOnlyTo(uint64_t sender) {
  const SocketAddress from(sender);
  check("reach the host's first rank",
        [&] { return connect(socket_.get(), from.get(), from.length); });
}

void Mailbox::send(uint64_t receiver, uint64_t token, const Descriptor& segment) {
  SocketAddress to(receiver);
  Letter letter;
  letter.token = token;
  letter.header.msg_name = &to.raw;
  letter.header.msg_namelen = to.length;
  cmsghdr* rights = CMSG_FIRSTHDR(&letter.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int fd = segment.get();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
  sendmsg(socket_.get(), &letter.header, MSG_NOSIGNAL);
}

Descriptor Mailbox::receive(uint64_t token) {
  while (true) {
    Letter letter;
    check("receive shared memory",
          [&] { return recvmsg(socket_.get(), &letter.header, MSG_CMSG_CLOEXEC); });
    const cmsghdr* rights = CMSG_FIRSTHDR(&letter.header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof(int))) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
      Descriptor segment(fd);
      if (letter.token == token) {
        return segment;
      }
    }
  }
}

}  // namespace allfold::detail

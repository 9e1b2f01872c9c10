// This file relies on Open MPI and MPICH both packing data as bare values, one after another, with
// no header.
#include "preload/blocks.h"

#include <limits>

#include "base/scratch.h"

namespace allfold::preload {
namespace {

/// MPICH 4.0 refuses to pack at MPI_BOTTOM, so this datatype describes the same data relative to
/// this object's address.
class FromBottom {
 public:
  FromBottom(int count, MPI_Datatype datatype) {
    const MPI_Aint back = -static_cast<MPI_Aint>(detail::addressOf(this));
    PMPI_Type_create_hindexed(1, &count, &back, datatype, &datatype_);
    PMPI_Type_commit(&datatype_);
  }
  FromBottom(const FromBottom&) = delete;
  FromBottom& operator=(const FromBottom&) = delete;
  ~FromBottom() { PMPI_Type_free(&datatype_); }

  MPI_Datatype datatype() const { return datatype_; }

 private:
  MPI_Datatype datatype_ = MPI_DATATYPE_NULL;
};

/// Calls `step(data, count, datatype, offset, bytes)` for parts of the block whose sizes fit an
/// int.
template <typename Step>
void inParts(const Block& block, size_t elements, Step step) {
  const size_t size = block.datatype->size;
  const size_t most = std::numeric_limits<int>::max() / std::max<size_t>(size, 1);
  if (most == 0) {
    throw Error(ErrorCode::system, "an element of 2 GiB or more cannot be packed");
  }
  for (size_t done = 0; size > 0 && done < elements; done += most) {
    // NOLINTNEXTLINE(misc-const-correctness): the step that unpacks writes through it.
    std::byte* first = displaced(block.data, static_cast<MPI_Count>(done) * block.datatype->extent);
    const auto count = static_cast<int>(std::min(most, elements - done));
    const int bytes = count * static_cast<int>(size);
    if (first == MPI_BOTTOM) {
      FromBottom moved(count, block.datatype->handle);
      step(&moved, 1, moved.datatype(), done * size, bytes);
    } else {
      step(first, count, block.datatype->handle, done * size, bytes);
    }
  }
}

}  // namespace

void Packer::packByMpi(const Block& from, std::byte* to) {
  inParts(from, static_cast<size_t>(from.count),
          [&](const void* first, int count, MPI_Datatype type, size_t offset, int room) {
            int position = 0;
            if (!hasFailed()) {
              note(PMPI_Pack(first, count, type, to + offset, room, &position, comm_));
            }
          });
}

void Packer::unpackByMpi(const std::byte* from, size_t bytes, const Block& to) {
  const size_t elements = fit(bytes, to) / std::max<size_t>(to.datatype->size, 1);
  inParts(to, elements, [&](void* first, int count, MPI_Datatype type, size_t offset, int length) {
    int position = 0;
    if (!hasFailed()) {
      note(PMPI_Unpack(from + offset, length, &position, first, count, type, comm_));
    }
  });
}

void Packer::copyByMpi(const Block& from, const Block& to) {
  if (from.data == to.data && from.datatype->handle == to.datatype->handle) {
    return;  // In place.
  }
  if (to.plain && from.bytes() <= to.bytes()) {
    packByMpi(from, to.data);
    return;
  }
  std::array<std::byte, detail::kKiB> small;
  detail::Scratch large;
  std::byte* packed = from.bytes() <= small.size() ? small.data() : large.reserve(from.bytes());
  packByMpi(from, packed);
  unpack(packed, from.bytes(), to);
}

int Packer::raiseTruncation() const {
  PMPI_Comm_call_errhandler(comm_, MPI_ERR_TRUNCATE);
  return MPI_ERR_TRUNCATE;
}

}  // namespace allfold::preload

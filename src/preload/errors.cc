#include "preload/errors.h"

#include <allfold/error.h>

#include <mpi.h>

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "base/text.h"
#include "preload/revocation.h"

namespace allfold::preload {
namespace {

std::mutex codesMutex;

// Never destroyed: destructors may still call MPI at exit.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): made at load, so no call can fail.
std::map<std::string, int>& codes = *new std::map<std::string, int>;

int classOf(const std::exception& error) {
  if (const auto* own = dynamic_cast<const Error*>(&error)) {
    return own->code() == ErrorCode::mismatch          ? MPI_ERR_NOT_SAME
           : own->code() == ErrorCode::invalidArgument ? MPI_ERR_ARG
           : detail::reasonOf(*own).find("out of memory") != std::string_view::npos ? MPI_ERR_NO_MEM
                                                                                    : MPI_ERR_OTHER;
  }
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? MPI_ERR_NO_MEM : MPI_ERR_INTERN;
}

// MPICH 4.0 gives an added code of a predefined class the text of some other error.
bool hasText(int code, const std::string& message) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  return PMPI_Error_string(code, text.data(), &length) == MPI_SUCCESS &&
         std::string_view(text.data()).find(message.substr(0, 32)) != std::string_view::npos;
}

// Each message gets a code of its own, which is never reused, because a program may ask for a
// code's text at any later time.
int codeFor(int errorClass, std::string message) {
  constexpr size_t kMostCodes = 1024;  // MPICH has 8,192 for the whole process.
  message.resize(std::min<size_t>(message.size(), MPI_MAX_ERROR_STRING - 1));
  const std::scoped_lock lock(codesMutex);
  if (const auto known = codes.find(message); known != codes.end()) {
    return known->second;
  }
  int code = errorClass;
  if (codes.size() == kMostCodes || PMPI_Add_error_code(errorClass, &code) != MPI_SUCCESS ||
      PMPI_Add_error_string(code, message.c_str()) != MPI_SUCCESS) {
    return errorClass;
  }
  return codes[message] = hasText(code, message) ? code : errorClass;
}

}  // namespace

void forgetErrorCodes() {
  const std::scoped_lock lock(codesMutex);
  codes.clear();
}

int statusOf(const std::exception& error) noexcept {
  try {
    return codeFor(classOf(error), error.what());
  } catch (const std::exception&) {
    return classOf(error);
  }
}

int statusOf(const std::exception& error, MPI_Comm comm) noexcept {
  const auto* own = dynamic_cast<const Error*>(&error);
  const int status = faultToleranceStatus(comm, own != nullptr && own->code() == ErrorCode::remote);
  return status != MPI_SUCCESS ? status : statusOf(error);
}

}  // namespace allfold::preload

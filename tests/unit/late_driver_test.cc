// It loads a stand-in for CUDA's driver, so it has a run of its own.
#include <allfold/reduce.h>

#include <dlfcn.h>

#include "support/errors.h"

namespace allfold::test {
namespace {

TEST(ApartLateDriver, ItsPointersAreRecognised) {
  int host = 1;
  // NOLINTNEXTLINE(readability-non-const-parameter): it is the output too.
  const auto doubleAt = [](int* value) {
    combine(value, value, value, 1, DataType::int32, Op::sum);
  };
  doubleAt(&host);
  void* driver = dlopen(FAKE_DRIVER, RTLD_NOW);
  ASSERT_NE(driver, nullptr) << dlerror();
  EXPECT_TRUE(refuses({"GPU memory"},
                      [&] { doubleAt(static_cast<int*>(dlsym(driver, "fakeDeviceMemory"))); }));
  doubleAt(&host);
  EXPECT_EQ(host, 4);
}

}  // namespace
}  // namespace allfold::test

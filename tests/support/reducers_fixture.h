// CTest runs this suite once for each value of ALLFOLD_ISA.
#pragma once

#include <allfold/reduce.h>

#include <gtest/gtest.h>

#include <cstdlib>

namespace allfold::test {

class Reducers : public testing::Test {
 protected:
  void SetUp() override {
    const char* wanted = std::getenv("ALLFOLD_ISA");
    if (wanted != nullptr && instructionSet() != wanted) {
      GTEST_SKIP() << "this CPU has no " << wanted;
    }
  }
};

}  // namespace allfold::test

#include "base/settings.h"

#include <allfold/types.h>

#include "support/errors.h"
#include "support/variable.h"

namespace allfold::test {
namespace {

using namespace std::chrono_literals;

detail::Settings with(const char* name, const char* value, const Options& options = {}) {
  const Variable variable(name, value);
  return detail::resolveSettings(options);
}

TEST(Settings, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(with("ALLFOLD_MODE", " Relaxed\r\n").mode, Mode::relaxed);
  EXPECT_EQ(with("ALLFOLD_MODE", "").mode, Mode::exact);
  EXPECT_FALSE(with("ALLFOLD_SHM", "OFF").sharedMemory);
  EXPECT_TRUE(with("ALLFOLD_LOG", "yes").log);
  EXPECT_FALSE(with("ALLFOLD_GLOO_SYNC", "0").glooSyncPairs);
  EXPECT_EQ(with("ALLFOLD_HOST_ID", " a ").hostId, "a");
  for (const char* text : {"halving-doubling", "Halving_Doubling", "halvingDoubling "}) {
    EXPECT_EQ(with("ALLFOLD_ALGORITHM", text).algorithm, Algorithm::halvingDoubling);
  }
  for (const char* text : {"bcube:8", "BCube 8", "bcube = 8", "bcube8"}) {
    EXPECT_EQ(with("ALLFOLD_ALGORITHM", text).bcubeBase, 8);
  }
  for (const char* text : {"90", "90s", " 90 S", "1.5min", "90000ms", "0.025h"}) {
    EXPECT_EQ(with("ALLFOLD_TIMEOUT", text).timeout, 90s) << text;
  }
  EXPECT_EQ(with("ALLFOLD_THREADS", " 4 ").threads, 4);
  EXPECT_EQ(with("ALLFOLD_THREADS", "Auto").threads, std::nullopt);
  const Variable isa("ALLFOLD_ISA", "AVX-512");
  EXPECT_EQ(detail::isaCap(), detail::Isa::avx512);
}

TEST(Settings, ABadValueNamesTheVariableAndTheChoices) {
  EXPECT_TRUE(
      refuses({"ALLFOLD_MODE", "fast", "exact, relaxed"}, [] { with("ALLFOLD_MODE", "fast"); }));
  EXPECT_TRUE(refuses({"ALLFOLD_SHM", "0, 1"}, [] { with("ALLFOLD_SHM", "2"); }));
  for (const char* text :
       {"tree", "ring:2", "bcube:", "bcube:1", "bcube:8x", "bcube:99999999999"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_ALGORITHM"}, [&] { with("ALLFOLD_ALGORITHM", text); })) << text;
  }
  EXPECT_TRUE(refuses({"base", "2 to 64"}, [] { with("ALLFOLD_ALGORITHM", "bcube:"); }));
  for (const char* text : {"soon", "-1", "5 parsecs", "nan", "1,5"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_TIMEOUT", "500ms"}, [&] { with("ALLFOLD_TIMEOUT", text); }))
        << text;
  }
  for (const char* text : {"0", "-1", "65", "2.5", "many", "99999999999999999999"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_THREADS", "1 to 64"}, [&] { with("ALLFOLD_THREADS", text); }))
        << text;
  }
  const Variable isa("ALLFOLD_ISA", "mmx");
  EXPECT_TRUE(refuses({"ALLFOLD_ISA", "avx2"}, detail::isaCap));
}

TEST(Settings, CompressionIsLossyOnlyIfAskedFor) {
  EXPECT_EQ(detail::resolveSettings({}).compression, Compression::automatic);
  EXPECT_EQ(with("ALLFOLD_COMPRESS", "Lossless ").compression, Compression::lossless);
  EXPECT_EQ(with("ALLFOLD_COMPRESS", " INT8\n").compression, Compression::int8);
  EXPECT_EQ(with("ALLFOLD_COMPRESS", "bf16").compression, Compression::bfloat16);
  EXPECT_EQ(with("ALLFOLD_COMPRESS", "Off").compression, Compression::none);
  EXPECT_EQ(with("ALLFOLD_COMPRESS", "int8", {.compression = Compression::none}).compression,
            Compression::none);
  for (const char* text : {"1", "on", "fp16"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_COMPRESS", "none, bfloat16, int8"},
                        [&] { with("ALLFOLD_COMPRESS", text); }));
  }
}

TEST(Settings, TheLinkIsReadWithItsUnits) {
  for (const char* text : {"1gbit", "1 Gbit/s", " 1GBIT/S", "1000Mbit", "1Gbps", "1 Gb/s",
                           "125MB/s", "125 mbyte/s", "0.001Tbit/s", "119.21 MiB/s"}) {
    EXPECT_EQ(with("ALLFOLD_BANDWIDTH", text).pinnedLink.byteTime, 8000U) << text;
  }
  for (const char* text : {"1gbps", "1GBPS", "1 gb/s", "1GB/S"}) {
    EXPECT_TRUE(refuses({"bits or bytes"}, [&] { with("ALLFOLD_BANDWIDTH", text); })) << text;
  }
  for (const char* text :
       {"1000", "10G", "fast", "0gbit", "-1gbit", "1kbit", "inf gbit", "1,5gbit"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_BANDWIDTH", "unit"}, [&] { with("ALLFOLD_BANDWIDTH", text); }))
        << text;
  }
  for (const char* text : {"50us", "50 µs", " 0.05MS", "50000ns", "5e-5 s"}) {
    EXPECT_EQ(with("ALLFOLD_LATENCY", text).pinnedLink.latency, 50'000U) << text;
  }
  for (const char* text : {"50", "0us", "2s", "nan us", "soon"}) {
    EXPECT_TRUE(refuses({"ALLFOLD_LATENCY", "unit"}, [&] { with("ALLFOLD_LATENCY", text); }))
        << text;
  }
  EXPECT_EQ(with("ALLFOLD_LATENCY", "Auto").pinnedLink, detail::PinnedLink{});
}

TEST(Settings, AnOptionOverridesItsVariable) {
  EXPECT_EQ(with("ALLFOLD_ALGORITHM", "nonsense", {.algorithm = Algorithm::direct}).algorithm,
            Algorithm::direct);
  EXPECT_EQ(with("ALLFOLD_TIMEOUT", "5", {.timeout = 7ms}).timeout, 7ms);
}

TEST(Settings, AlgorithmsThatReorderNeedRelaxedMode) {
  for (const char* text : {"ring", "segmented-ring", "bcube:3"}) {
    EXPECT_TRUE(refuses({text, "one order", "relaxed"}, [&] { with("ALLFOLD_ALGORITHM", text); }));
    EXPECT_NO_THROW(with("ALLFOLD_ALGORITHM", text, {.mode = Mode::relaxed}));
  }
}

TEST(Names, TypesAndOperationsHaveAliases) {
  EXPECT_EQ(parseDataType(" Half"), DataType::float16);
  EXPECT_EQ(parseDataType("float"), DataType::float32);
  EXPECT_EQ(parseDataType("BF16"), DataType::bfloat16);
  EXPECT_EQ(parseOp("PROD"), Op::product);
  EXPECT_EQ(name(DataType::float64), "float64");
  EXPECT_TRUE(refuses({"quad", "float64"}, [] { parseDataType("quad"); }));
}

}  // namespace
}  // namespace allfold::test

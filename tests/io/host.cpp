#include <doctest/doctest.h>

#include "scratch.hpp"
#include "tsched/core/definitions.ipp"
#include "tsched/host/gemm.hpp"
#include "tsched/io/host_memory.hpp"

namespace io_test::host {

TEST_SUITE("io") {
  TEST_CASE("the host's free memory is the least of what the machine and each cgroup above the process have left") {
    Scratch root;
    for (const char* folder : {"proc/self", "sys/fs/cgroup/jobs/mine", "sys/fs/cgroup/memory"})
      std::filesystem::create_directories(root.path(folder));
    const auto available = [&] { return tsched::detail::available_host_bytes(root.folder()); };
    root.write("proc/meminfo", "MemTotal:  900 kB\nMemFree:  10 kB\nMemAvailable:  100 kB\n");
    CHECK(available() == 102'400);

    root.write("proc/self/cgroup", "4:memory:/docker/unseen\n0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
    CHECK(available() == 102'400);
    root.write("sys/fs/cgroup/jobs/memory.max", "9000\n");
    root.write("sys/fs/cgroup/jobs/memory.current", "8000\n");
    root.write("sys/fs/cgroup/jobs/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
    CHECK(available() == 4000);

    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
    root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2500\n");
    root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
    CHECK(available() == 700);
  }

  TEST_CASE("the host's products are right across the edges of their tiles") {
    using tsched::detail::host::Matrix;
    std::vector<float> data(5000 * 57);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>(i * i % 7) - 2;
    for (const auto& [m, n, k] : {std::array{75, 66, 58}, std::array{2, 2400, 57}, std::array{5000, 1, 57}}) {
      for (const bool turned : {false, true}) {
        const Matrix a{data.data(), turned ? m : k, turned};
        const Matrix b{data.data(), turned ? n : k, !turned};
        std::vector<float> given(m * (n + 1), 1);
        std::vector<float> wanted = given;
        tsched::detail::host::gemm(m, n, k, a, b, given.data(), n + 1, turned);
        for (int i = 0; i < m; ++i) {
          for (int j = 0; j < n; ++j) {
            float& sum = wanted[i * (n + 1) + j] = turned ? 1 : 0;
            for (int p = 0; p < k; ++p) sum += a(i, p) * b(p, j);
          }
        }
        CHECK((given == wanted));
      }
    }
  }
}

}  // namespace io_test::host

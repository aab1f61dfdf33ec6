#include <tsched/core/bytes.hpp>

static_assert(__cplusplus >= 202002L);

int main() {
  using namespace tsched::literals;
  return 1_MiB == 1 << 20 ? 0 : 1;
}

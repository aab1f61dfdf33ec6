#pragma once

#include <cstdint>

namespace tsched::algo {

/// How much work a search may do. Work is counted, never timed, so a search gives the same answer on every machine.
enum class Effort : std::uint8_t { normal, high };

}  // namespace tsched::algo

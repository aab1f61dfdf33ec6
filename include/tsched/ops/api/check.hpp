#pragma once

#include <string>

#include "tsched/graph/api.hpp"

namespace tsched {

/// If the condition holds for any element in a run, that run changes no state, and the program's next read, wait or
/// call throws an Error with the message.
TSCHED_API void fail_if(Value condition, const std::string& message, Site site = Site::current());

}  // namespace tsched

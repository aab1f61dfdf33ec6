#pragma once

// A file that calls `compile` builds the whole compiler. With TSCHED_PRECOMPILED defined for the whole program, only
// the one file that includes <tsched/compiler.hpp> does, and the others see declarations.
#ifdef TSCHED_PRECOMPILED
#define TSCHED_API
#else
#define TSCHED_API inline
#endif

#pragma once

// A function marked TSCHED_API is declared in NAME.hpp and defined in NAME.ipp, and each folder's definitions.ipp lists
// its .ipp files. Header-only, every file that includes tsched reads those too. With TSCHED_PRECOMPILED defined for the
// whole program, the library's own files do, and the others see declarations.
#ifdef TSCHED_PRECOMPILED
#define TSCHED_API
#else
#define TSCHED_API inline
#endif

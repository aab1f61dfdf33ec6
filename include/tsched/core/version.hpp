#pragma once

// The same as the version of the CMake package.
#define TSCHED_VERSION_MAJOR 0
#define TSCHED_VERSION_MINOR 2
#define TSCHED_VERSION_PATCH 0

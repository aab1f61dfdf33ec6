// The one file of the target tsched::precompiled.
#include <tsched/compiler.hpp>

#include "handles.hpp"

// clang-format off
void mistake1(F<3> h, F<5, 3> a, F<6, 3> b) { ts::scan(h, std::tuple{a, b}, [](auto c, auto) { return c; }); }  // error: scan: the tensors to scan over differ in length
void mistake2(F<4> h, F<5, 2> xs) { ts::scan(h, xs, [](auto, auto x) { return x; }); }  // error: scan: the body must give carries of the types and shapes that it took
void mistake3(F<7> a, F<8> b) { ts::cond(sum(a) > 0, [&] { return a; }, [&] { return b; }); }  // error: cond: both sides must give the same types and shapes
// clang-format on

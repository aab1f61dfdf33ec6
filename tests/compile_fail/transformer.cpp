#include "handles.hpp"

// clang-format off
void mistake1(F<5, 3> table, F<2> indices) { embedding(table, indices); }  // error: embedding: the indices must be integers
void mistake2(F<5> table, I<2> indices) { embedding(table, indices); }  // error: the table must be a real matrix
void mistake3(F<batch, 8, 4> q) { attention(q, q, q); }  // error: must be [batch, length, heads, size]
void mistake4(F<batch, steps, 3, 8> q, F<batch, 9, 2, 8> k) { attention(q, k, k); }  // error: the heads of k and v must divide those of q
void mistake5(F<2, 5, 2, 8> q, F<2, 5, 2, 4> k) { attention(q, k, q); }  // error: q and k must have the same batch and head size
void mistake6(F<2, 6, 2, 8> q, F<2, 7, 2, 8> v) { attention(q, q, v); }  // error: k and v must have the same batch, length and heads
void mistake7(F<batch, steps, 100> qkv) { ts::nn::self_attention<4>(qkv); }  // error: self_attention: the input must be
// clang-format on

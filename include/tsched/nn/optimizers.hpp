#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

TSCHED_API void require_amount(Value parameter, std::string_view setting, double value);

}  // namespace detail

/// A trained tensor, as an optimizer sees it. `value` and `grad` are in f32.
struct Trained {
  std::string name;
  Value variable;
  Value value;
  Value grad;
  /// Whether this run updates at all, if some do not.
  Value updates{};

  /// F32 state of the same shape, such as a moment. It starts at zero.
  [[nodiscard]] TSCHED_API Value slot(const std::string& kind, Site site = Site::current()) const;

  /// Assigns to a slot, in the runs that update.
  TSCHED_API void set(Value slot, Value next, Site site = Site::current()) const;
};

/// Gives the next value of each trained tensor. `rate` and `step`, which counts that tensor's updates from 1, are f32
/// scalars on the device.
template <class T>
concept Optimizer = requires(const T& optimizer, const Trained& trained, Value rate, Value step) {
  { optimizer.rate } -> std::convertible_to<double>;
  { optimizer.next(trained, rate, step) } -> std::same_as<Value>;
};

/// As torch.optim.SGD, without dampening.
struct Sgd {
  double rate = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;

  [[nodiscard]] TSCHED_API Value next(const Trained& p, Value now, Value step) const;
};

/// As torch.optim.AdamW.
struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;

  [[nodiscard]] TSCHED_API Value next(const Trained& p, Value now, Value step) const;
};

}  // namespace tsched

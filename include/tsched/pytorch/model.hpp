#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/aten/table.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/pytorch/files.hpp"

namespace tsched {
namespace detail::pt2 {

struct LoadedModel;

}  // namespace detail::pt2

namespace pytorch {

struct Options {
  /// Runs an f32 export in bf16, over f32 weights. Its f32 results become bf16, except for scalars.
  bool bf16 = false;
  /// Goes before the names of its state, with a dot. It keeps two models apart.
  std::string prefix{};
  aten::Table ops = aten::standard_table();
};

/// One of a model's tensor inputs.
struct Input {
  /// As in `forward`. A tensor in a list or a dictionary has a path, such as "batch.mask".
  std::string name;
  /// A free axis has a named extent: "batch" for the first of the first input, and otherwise such as "mask_1".
  TensorType type;
  /// The sizes that it was exported with.
  std::vector<std::int64_t> example;
};

/// A tensor, or `{"keyword", tensor}`.
struct Argument {
  template <TensorLike X>
  Argument(const X& x) : value(x) {}
  template <TensorLike X>
  Argument(std::string name, const X& x) : keyword(std::move(name)), value(x) {}

  std::string keyword;
  Value value;
};

/// What a model returns, with its tuples, lists and dictionaries flattened in order.
class Results {
 public:
  [[nodiscard]] std::size_t size() const { return values_.size(); }
  /// Paths, such as "logits", "1" or "hidden_states.0".
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] TSCHED_API Value operator[](std::size_t position) const;
  [[nodiscard]] TSCHED_API Value operator[](std::string_view name) const;

 private:
  friend class Model;
  Results() = default;

  std::vector<std::string> names_;
  Values values_;
};

/// An exported model: a function that a graph calls like any layer. Copies are cheap, and share the archive.
class Model {
 public:
  [[nodiscard]] TSCHED_API const std::vector<Input>& inputs() const;

  /// Adds the model to its inputs' graph. Its parameters and buffers become state under PyTorch's names.
  TSCHED_API Results call(const std::vector<Argument>& arguments, Site site = Site::current()) const;

  /// The same, for a model that returns one tensor.
  TSCHED_API Value operator()(const std::vector<Argument>& arguments, Site site = Site::current()) const;
  Value operator()(Value x, Site site = Site::current()) const { return (*this)(std::vector<Argument>(1, x), site); }

 private:
  friend struct detail::Internal;
  explicit Model(std::shared_ptr<const detail::pt2::LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<const detail::pt2::LoadedModel> loaded_;
};

}  // namespace pytorch

namespace detail::pt2 {

/// `open` is called once the file is known to start as a zip archive does.
[[nodiscard]] TSCHED_API pytorch::Model load_archive(const std::string& path,
                                                     const std::function<Files(const std::string&)>& open,
                                                     const pytorch::Options& options);

}  // namespace detail::pt2
}  // namespace tsched

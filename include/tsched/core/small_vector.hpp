#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace tsched::detail {

/// A vector that allocates only for more than `N` elements, for short lists that are copied often.
template <class T, std::size_t N>
  requires std::is_trivially_copyable_v<T>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() = default;
  SmallVector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  [[nodiscard]] std::size_t size() const { return many_.empty() ? count_ : many_.size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }

  [[nodiscard]] T* data() { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] const T* data() const { return many_.empty() ? few_.data() : many_.data(); }
  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size(); }
  [[nodiscard]] const T* end() const { return data() + size(); }

  [[nodiscard]] T& operator[](std::size_t i) { return data()[i]; }
  [[nodiscard]] const T& operator[](std::size_t i) const { return data()[i]; }
  [[nodiscard]] const T& back() const { return data()[size() - 1]; }

  [[nodiscard]] const T& at(std::size_t i) const {
    if (i >= size()) throw std::out_of_range("an index is past the end of a list");
    return data()[i];
  }

  void push_back(T item) {
    if (many_.empty() && count_ < N) {
      few_[count_++] = item;
      return;
    }
    if (many_.empty()) {
      many_.reserve(2 * N);
      many_.assign(few_.begin(), few_.end());
      count_ = 0;
    }
    many_.push_back(item);
  }

  T* insert(const T* place, T item) {
    const std::ptrdiff_t index = place - begin();
    push_back(item);
    std::rotate(begin() + index, end() - 1, end());
    return begin() + index;
  }

  void erase(T* place) {
    std::copy(place + 1, end(), place);
    if (many_.empty()) {
      --count_;
    } else {
      many_.pop_back();
    }
  }

  bool operator==(const SmallVector& other) const { return std::ranges::equal(*this, other); }

 private:
  /// The elements are all in `many_`, or if that is empty, the first `count_` of `few_`.
  std::vector<T> many_;
  std::array<T, N> few_{};
  std::uint32_t count_ = 0;
};

}  // namespace tsched::detail

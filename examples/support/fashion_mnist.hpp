#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "idx.hpp"

namespace fashion_mnist {

inline constexpr std::int64_t side = 28;
inline constexpr std::int64_t pixels = side * side;
inline constexpr std::int32_t classes = 10;

/// Where Debian's dataset-fashion-mnist puts the files.
inline constexpr const char* default_folder = "/usr/share/datasets/fashion-mnist";

/// A view into a Dataset.
struct Batch {
  std::span<const std::uint8_t> images;
  std::span<const std::int32_t> labels;
};

struct Dataset {
  std::vector<std::uint8_t> images;  ///< `pixels` for each label
  std::vector<std::int32_t> labels;

  [[nodiscard]] std::int64_t size() const { return std::ssize(labels); }

  /// A seed gives the same order with every standard library, which `std::shuffle` does not promise.
  void shuffle(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto image = [&](std::int64_t i) { return images.begin() + i * pixels; };
    for (std::int64_t i = size() - 1; i > 0; --i) {
      const auto j = static_cast<std::int64_t>(random() % (i + 1));
      if (i == j) continue;
      std::swap(labels[i], labels[j]);
      std::swap_ranges(image(i), image(i + 1), image(j));
    }
  }

  /// Full batches only: the last `size() % n` examples are left out.
  [[nodiscard]] std::vector<Batch> batches(std::int64_t n) const& {
    if (n <= 0) throw std::invalid_argument("a batch cannot have " + std::to_string(n) + " examples");
    std::vector<Batch> result;
    for (std::int64_t first = 0; n <= size() - first; first += n) {
      result.push_back({std::span(images).subspan(first * pixels, n * pixels), std::span(labels).subspan(first, n)});
    }
    return result;
  }
  void batches(std::int64_t n) const&& = delete;  // the views would dangle
};

/// `split` is "train" or "t10k". The files may be gzipped, as they are published, or unpacked.
[[nodiscard]] inline Dataset load(const std::string& folder, const std::string& split) {
  const auto find = [&](const char* contents) {
    const std::string unpacked = folder + "/" + split + contents;
    return ::access(unpacked.c_str(), F_OK) == 0 ? unpacked : unpacked + ".gz";
  };
  const std::string images_path = find("-images-idx3-ubyte");
  const std::string labels_path = find("-labels-idx1-ubyte");

  idx::Bytes images = idx::read(images_path);
  const std::int64_t count = images.shape.front();
  if (count == 0 || images.shape != std::vector{count, side, side}) {
    throw std::runtime_error(images_path + ": expected images of 28 by 28 pixels");
  }
  const idx::Bytes labels = idx::read(labels_path);
  if (labels.shape != std::vector{count}) {
    throw std::runtime_error(labels_path + ": expected " + std::to_string(count) + " labels, one for each image of " +
                             images_path);
  }
  if (const int highest = *std::max_element(labels.values.begin(), labels.values.end()); highest >= classes) {
    throw std::runtime_error(labels_path + ": the label " + std::to_string(highest) + " is not from 0 to 9");
  }
  return {std::move(images.values), {labels.values.begin(), labels.values.end()}};
}

[[nodiscard]] inline Dataset load(const std::string& split) { return load(default_folder, split); }

}  // namespace fashion_mnist

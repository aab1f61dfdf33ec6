#pragma once

// The loops over Fashion-MNIST that the fine-tuning examples share.

#include <concepts>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <span>
#include <string>

#include "fashion_mnist.hpp"
#include "progress.hpp"

namespace fashion_mnist {

/// Calls `step` on so many batches, shuffled anew for each epoch. `loss` reads the latest one, for the progress bar.
template <std::invocable<Batch> Step, std::invocable Loss>
void train_for(int steps, Dataset& data, std::int64_t batch_size, const Step& step, const Loss& loss) {
  Progress bar("training", steps);
  for (int epoch = 0, done = 0; done < steps; ++epoch) {
    data.shuffle(epoch);
    for (const Batch& batch : data.batches(batch_size)) {
      if (done++ == steps) break;
      step(batch);
      bar.advance([&] { return "loss " + std::to_string(loss()); });
    }
  }
}

/// One that divides the number of test images.
[[nodiscard]] inline std::int64_t test_batch_size(std::int64_t count) { return std::gcd(count, 40); }

/// Prints the accuracy on the first `count` images. `hits` counts the right answers in a batch.
template <std::invocable<Batch> Hits>
void print_accuracy(const Dataset& data, std::int64_t count, const Hits& hits) {
  const std::int64_t batch_size = test_batch_size(count);
  const auto batches = data.batches(batch_size);
  double right = 0;
  for (const Batch& batch : std::span(batches).first(count / batch_size)) right += hits(batch);
  std::cout << "test accuracy " << 100 * right / static_cast<double>(count) << "% on " << count << " images\n";
}

}  // namespace fashion_mnist

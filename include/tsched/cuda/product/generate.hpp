#pragma once

#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/cuda/codegen/generate.hpp"
#include "tsched/cuda/codegen/hopper.hpp"
#include "tsched/cuda/product/epilogue_writer.hpp"
#include "tsched/cuda/product/operands.hpp"
#include "tsched/cuda/product/skeleton.hpp"

namespace tsched::detail::cuda {

/// Writes a product, and any region that its kernel holds, as CUDA for Hopper's tensor cores.
class ProductWriter {
 public:
  ProductWriter(const Kernel& kernel, ProductProblem problem, Epilogue epilogue, const Target& target)
      : kernel_(&kernel),
        problem_(std::move(problem)),
        epilogue_(std::move(epilogue)),
        target_(target),
        head_(epilogue_) {}
  ProductWriter(const ProductWriter&) = delete;
  ProductWriter& operator=(const ProductWriter&) = delete;

  [[nodiscard]] std::vector<ProductGeometry> tilings(bool same_bits) const {
    return ProductTilingChooser(problem_, head_.needs(), target_).candidates(same_bits, kernel_->regions.empty());
  }

  [[nodiscard]] Generated generate(const ProductGeometry& g) {
    generated_ = {to_string(g),
                  cat(prelude, hopper_source, constants(g), instruction(g), pipeline_source, epilogue_source)};
    const bool is_unrounded = g.splits > 1 || problem_.shift || result().dtype == DType::f32;
    is_unrounded ? write_unrounded(g) : write_with_epilogue(g);
    return std::move(generated_);
  }

 private:
  [[nodiscard]] const KernelOperand& result() const { return kernel_->operands.back(); }

  [[nodiscard]] std::string constants(const ProductGeometry& g) const {
    const ProductProblem& p = problem_;
    const std::optional<ProductProblem::Gather>& conv = p.shift ? p.shift : p.gather;
    const auto slide = [&](int axis) {
      const Slide s = conv ? conv->window.along(axis) : Slide{};
      return cat("{", join(Sizes{s.size, s.stride, s.padding, s.dilation, conv ? conv->result[axis] : 1}), "}");
    };
    // A tail starts at the first rows, so those come last.
    const bool backwards = epilogue_.tail && stages_of(*epilogue_.tail)[1].sweeps();
    const auto truth = [](bool x) { return x ? "true" : "false"; };
    // clang-format off
    return cat("constexpr int rows = ", p.rows, ", columns = ", p.columns, ", depth = ", p.depth, ", taps = ", p.taps(), ";\n",
               "constexpr int element_type = ", memory_type(p.dtype), ";\n",
               "constexpr bool left_along_depth = ", truth(p.left.along_depth), ", right_along_depth = ", truth(p.right.along_depth), ";\n",
               "constexpr bool gathers = ", truth(p.gather && g.strips == 0), ", patches = ", truth(g.strips > 0), ", shifts = ", truth(p.shift.has_value()), ", mirrored = ", truth(p.gather && p.gather->mirrored), ";\n",
               "constexpr struct { int size, stride, padding, dilation; unsigned windows; } down", slide(1), ", across", slide(2), ";\n",
               "constexpr struct { unsigned strips, width, pitch, lines, strip_rows; } patch{", join(Sizes{g.patch.strips, g.patch.width, g.patch.pitch, g.patch.lines, g.patch.strip_rows}), "};\n",
               "constexpr unsigned row_tiles = ", g.row_tiles, ", column_tiles = ", g.column_tiles, ", left_bytes = ", g.left_bytes, ", right_bytes = ", g.right_bytes, ";\n",
               "constexpr int tile_rows = ", g.rows, ", tile_columns = ", g.columns, ", stage_count = ", g.stages, ";\n",
               "constexpr int blocks = ", g.blocks, ", splits = ", g.splits, ", band = ", g.band, ", shared_bytes = ", g.shared_bytes, ";\n",
               "constexpr bool ping_pong = ", truth(g.ping_pong), ", rows_first = ", truth(g.rows_first), ", backwards = ", truth(backwards), ";\n");
    // clang-format on
  }

  [[nodiscard]] std::string instruction(const ProductGeometry& g) const {
    return shared_product(g.columns, problem_.dtype, problem_.left.along_depth, problem_.right.along_depth);
  }

  /// The workspace starts with a matrix like the product, if later launches need one.
  void reserve_matrix(std::int64_t bytes) { generated_.workspace = matrix_bytes_ = round_up(bytes, buffer_alignment); }

  /// The argument after the last names that matrix.
  [[nodiscard]] std::string open(const Generated::Launch& launch) const {
    const std::size_t count = kernel_->argument_bytes.size();
    const bool is_product = !launch.maps.empty();
    return cat("extern \"C\" __global__ void __launch_bounds__(", launch.threads, is_product ? ", 1) " : ") ",
               launch.function, "(", pointer_list(count, "arg"),
               is_product ? ", const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right" : "",
               ") {\n", is_product ? "" : "wait_for_earlier_kernels();\n", "char* const arg", count,
               " = workspace;\nworkspace += ", matrix_bytes_, ";\n");
  }

  void write_product(const ProductGeometry& g, const std::string& skips, const std::string& consume) {
    Generated::Launch launch{
        cat("product_", problem_.rows, "x", problem_.columns, "x", problem_.depth * problem_.taps()), g.blocks, 384};
    launch.shared_bytes = g.shared_bytes;
    launch.maps = operand_maps(problem_, g);
    generated_.source += cat(open(launch), "run_product(left, right, [&]() -> bool { return ", skips,
                             "; }, [&](Consumer& consumer) {\n", consume, "});\n}\n");
    generated_.launches.push_back(std::move(launch));
  }

  void write_launches(const Region& region, RegionWriter& writer, int first) {
    for (int i = first; i < writer.launches(); ++i) {
      const Generated::Launch launch{function_name(region, i), writer.blocks(i), writer.geometry().threads};
      generated_.source += cat(device_function(region, cat("stage", i), writer.body(i)), open(launch),
                               call_of(region, cat("stage", i), 0), "}\n");
      generated_.launches.push_back(launch);
    }
    generated_.workspace += writer.workspace();
  }

  void write_unrounded(const ProductGeometry& g) {
    const std::size_t scratch = kernel_->argument_bytes.size();
    const std::int64_t elements = problem_.rows * problem_.columns;
    const bool is_final = g.splits == 1 && result().dtype == DType::f32;
    reserve_matrix(is_final ? 0 : 4 * g.splits * elements);
    write_product(g, "false",
                  cat("consumer.for_each_tile([&](const Tile& tile) { multiply_and_store(consumer, tile, arg",
                      is_final ? result().argument : scratch, "); });\n"));
    if (is_final) return;
    const Region sum = sum_of_rows(scratch, result().argument, result().dtype, g.splits, elements);
    const int depth = std::clamp(static_cast<int>(std::bit_floor<std::uint64_t>(g.splits / 2)), 4, 32);
    RegionWriter writer(sum, {.vector = 4, .width = std::min(256 / depth, 32), .depth = depth, .unroll = 4});
    write_launches(sum, writer, 0);
  }

  [[nodiscard]] Tiling tail_tiling() const {
    Region tail = *epilogue_.tail;
    if (epilogue_.by_row) return {.width = 64, .depth = 4};
    if (!stages_of(tail)[1].sweeps()) return {.vector = 4, .width = 8, .depth = 32};
    tail.is_rare = false;
    return TilingChooser(tail, target_).candidates(algo::Effort::normal)[0];
  }

  void write_with_epilogue(const ProductGeometry& g) {
    const Region& head = epilogue_.head;
    const auto is_scratch = [&](const Region::Slot& slot) {
      return slot.written && slot.argument == kernel_->argument_bytes.size();
    };
    reserve_matrix(std::ranges::any_of(head.slots, is_scratch) ? 2 * problem_.rows * problem_.columns : 0);
    std::optional<RegionWriter> tail;
    if (epilogue_.tail) {
      const std::int64_t partials =
          epilogue_.by_row ? g.column_tiles : g.blocks / g.column_tiles * (problem_.columns / epilogue_.tail->inner);
      tail.emplace(*epilogue_.tail, tail_tiling(), partials);
    }
    std::string pointers;
    for (const Region::Slot& slot : head.slots) pointers += cat("arg", slot.argument, ", ");
    pointers += "workspace";
    const std::string parameters = pointer_list(head.slots.size(), "p");
    const std::string needed = head_.needed();
    if (!needed.empty()) generated_.source += cat("FN bool needed(", parameters, ") {\n", needed, "}\n");
    generated_.source += cat("FN void epilogue(Consumer& consumer, ", parameters, ") {\n",
                             head_.body(g, tail ? &*tail : nullptr), "}\n");
    write_product(g, needed.empty() ? "false" : cat("!__syncthreads_or(needed(", pointers, "))"),
                  cat("epilogue(consumer, ", pointers, ");\n"));
    if (tail) write_launches(*epilogue_.tail, *tail, 1);
  }

  [[nodiscard]] static Region sum_of_rows(std::size_t from, std::size_t to, DType type, std::int64_t rows,
                                          std::int64_t columns) {
    const DType index = rows * columns < 1 << 30 ? DType::i32 : DType::i64;
    ScalarCode code;
    const Scalar row = record(code, {.opcode = Opcode::variable, .type = index, .immediate = Region::row_variable});
    const Scalar column =
        record(code, {.opcode = Opcode::variable, .type = index, .immediate = Region::inner_variable});
    const Scalar term = compute(Opcode::load, DType::f32, row * record_integer(code, columns, index) + column);
    const int total = id_of(compute(Opcode::reduce_sum, DType::f32, term).to(type));
    return {.rows = rows,
            .inner = columns,
            .index_type = index,
            .code = code.instructions(),
            .slots = {{from, DType::f32, false}, {to, type, true}},
            .stores = {{.slot = 1, .offset = id_of(column), .value = total, .stage = 1}}};
  }

  const Kernel* kernel_;
  ProductProblem problem_;
  Epilogue epilogue_;
  Target target_;
  EpilogueWriter head_;
  Generated generated_;
  std::int64_t matrix_bytes_ = 0;
};

[[nodiscard]] inline bool has_product_tiling(const Kernel& kernel, const Target& target) {
  return target.architecture == 90 &&
         !ProductWriter(kernel, *ProductProblem::of(kernel), *epilogue_of(kernel), target).tilings(true).empty();
}

struct ProductSearch {
  std::size_t most = 1;
  /// See `ProductTilingChooser::candidates`.
  bool same_bits = false;
  /// If given, only the tiling of this name.
  std::string_view method{};
};

/// Candidates for a product, the likeliest to be fastest first. None unless the GPU is a Hopper, and the kernel suits.
[[nodiscard]] inline std::vector<Generated> generate_product(const Kernel& kernel, const Target& target,
                                                             const ProductSearch& search) {
  const std::optional<ProductProblem> problem = target.architecture == 90 ? ProductProblem::of(kernel) : std::nullopt;
  std::optional<Epilogue> epilogue = problem ? epilogue_of(kernel) : std::nullopt;
  if (!epilogue) return {};
  ProductWriter writer(kernel, *problem, std::move(*epilogue), target);
  std::vector<Generated> ways;
  for (const ProductGeometry& g : writer.tilings(search.same_bits)) {
    if (ways.size() < search.most && (search.method.empty() || search.method == to_string(g)))
      ways.push_back(writer.generate(g));
  }
  return ways;
}

}  // namespace tsched::detail::cuda

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/host/registers.hpp"

namespace tsched::detail::host {

/// Runs a Region a tile at a time: each instruction over about a thousand elements, which stay in cache.
class Interpreter {
 public:
  explicit Interpreter(Region region)
      : region_(std::move(region)),
        stages_(stages_of(region_)),
        width_(std::min(region_.inner, tile_elements / 4)),
        height_(std::min(region_.rows, tile_elements / width_)) {
    for (const Instruction& instruction : region_.code) affine_.push_back(affine_form(instruction));
    for (Stage& stage : stages_) {
      std::vector<int> roots = Stage::operands(stage.lane_stores);
      roots.insert(roots.end(), stage.invariants.begin(), stage.invariants.end());
      lane_code_.push_back(region_.cone(roots));
      drop_affine_offsets(stage);
    }
  }

  void run(const Arguments& arguments) {
    memory_.clear();
    for (const Region::Slot& slot : region_.slots) memory_.push_back(arguments.buffers[slot.argument]);
    Registers lanes(region_.code, width_);
    Registers elements(region_.code, width_ * height_);
    for (std::int64_t outer = 0; outer < region_.outer; ++outer) {
      for (std::int64_t inner = 0; inner < region_.inner; inner += width_) {
        const Tile tile{{outer, 0, inner}, 1, std::min(width_, region_.inner - inner)};
        for (std::size_t k = 0; k < stages_.size(); ++k) {
          execute(lane_code_[k], stages_[k].lane_stores, lanes, tile);
          if (stages_[k].sweeps()) sweep(stages_[k], lanes, elements, tile);
        }
      }
    }
  }

 private:
  static constexpr std::int64_t tile_elements = 1024;

  struct Tile {
    /// The loop variables at its first element.
    std::array<std::int64_t, 3> start;
    std::int64_t height;
    std::int64_t width;
    /// With a stencil, the row counts the pixels of this image.
    std::int64_t image = 0;
    [[nodiscard]] std::int64_t size() const { return height * width; }
  };

  /// A factor for each loop variable, and a constant.
  using Affine = std::array<std::int64_t, 4>;

  [[nodiscard]] std::optional<Affine> affine_form(const Instruction& instruction) const {
    Affine form{};
    if (instruction.type != region_.index_type) return std::nullopt;
    if (instruction.opcode == Opcode::constant) return Affine{0, 0, 0, instruction.immediate};
    if (instruction.opcode == Opcode::variable && instruction.immediate < Region::image_variable) {
      form[instruction.immediate] = 1;
      return form;
    }
    if (instruction.opcode != Opcode::add && instruction.opcode != Opcode::multiply) return std::nullopt;
    const std::optional<Affine>& a = affine_[instruction.args[0]];
    const std::optional<Affine>& b = affine_[instruction.args[1]];
    const bool scales = instruction.opcode == Opcode::multiply;
    if (!a || !b || (scales && region_.code[instruction.args[1]].opcode != Opcode::constant)) return std::nullopt;
    for (std::size_t i = 0; i < form.size(); ++i) {
      if (scales ? __builtin_mul_overflow((*a)[i], (*b)[3], &form[i])
                 : __builtin_add_overflow((*a)[i], (*b)[i], &form[i])) {
        return std::nullopt;
      }
    }
    return form;
  }

  /// Memory at an affine offset is walked directly, so the offsets need not be computed.
  void drop_affine_offsets(Stage& stage) const {
    std::vector<bool> needed(region_.code.size());
    for (const int id : stage.reductions) needed[region_.code[id].args[0]] = true;
    for (const Region::Store& store : stage.element_stores) {
      needed[store.value] = true;
      if (store.guard >= 0) needed[store.guard] = true;
      if (!affine_[store.offset]) needed[store.offset] = true;
    }
    for (std::size_t i = stage.element_code.size(); i-- > 0;) {
      const Instruction& instruction = region_.code[stage.element_code[i]];
      if (!needed[stage.element_code[i]]) continue;
      for (const int arg : instruction.args) {
        if (arg >= 0 && !(instruction.opcode == Opcode::load && affine_[arg])) needed[arg] = true;
      }
    }
    std::erase_if(stage.element_code, [&](int id) { return !needed[id]; });
  }

  /// Calls `visit(position in the tile, offset in memory, count)` for each run of neighbours.
  template <std::invocable<std::int64_t, std::int64_t, std::int64_t> Visit>
  void runs(int offset, Registers& registers, const Tile& tile, Visit visit) const {
    const std::optional<Affine>& form = affine_[offset];
    const auto [by_outer, by_row, by_inner, constant] = form.value_or(Affine{});
    const std::int64_t first = constant + by_outer * tile.start[0] + by_row * tile.start[1] + by_inner * tile.start[2];
    const bool rows_are_runs = form && (by_inner == 1 || tile.width == 1);
    const std::int64_t length = !rows_are_runs ? 1 : by_row == tile.width ? tile.size() : tile.width;
    for (std::int64_t at = 0; at < tile.size(); at += length) {
      visit(at,
            form ? first + by_row * (at / tile.width) + by_inner * (at % tile.width) : registers.integers(offset)[at],
            length);
    }
  }

  void load(int id, Registers& registers, const Tile& tile) const {
    const Instruction& instruction = region_.code[id];
    const DType type = region_.slots[instruction.immediate].dtype;
    const std::byte* memory = memory_[instruction.immediate];
    const float* guard = instruction.args[1] < 0 ? nullptr : registers.of<float>(instruction.args[1]);
    with_register(type, [&]<Register R>(R) {
      R* values = registers.of<R>(id);
      runs(instruction.args[0], registers, tile, [&](std::int64_t at, std::int64_t offset, std::int64_t count) {
        if (type == dtype_of<R> && guard == nullptr) {
          std::memcpy(values + at, memory + sizeof(R) * offset, sizeof(R) * count);
          return;
        }
        for (std::int64_t i = 0; i < count; ++i)
          values[at + i] = guard == nullptr || guard[at + i] != 0 ? read<R>(memory, type, offset + i) : 0;
      });
    });
  }

  template <Element R>
  static R read(const std::byte* memory, DType type, std::int64_t offset) {
    const std::int64_t byte = offset / 8;
    if (type == DType::bit) return static_cast<R>((memory[byte] >> (offset % 8)) & std::byte{1});
    if (type == DType::boolean) return static_cast<R>(memory[offset] != std::byte{0});
    return with_element(type, [&]<Element T>(T) { return convert<R>(reinterpret_cast<const T*>(memory)[offset]); });
  }

  template <Element R>
  static void write(std::byte* memory, DType type, std::int64_t offset, R value) {
    if (type != DType::bit) {
      with_element(type, [&]<Element T>(T) { reinterpret_cast<T*>(memory)[offset] = convert<T>(value); });
      return;
    }
    const std::byte bit = std::byte{1} << (offset % 8);
    memory[offset / 8] = value != 0 ? memory[offset / 8] | bit : memory[offset / 8] & ~bit;
  }

  void store(const Region::Store& target, Registers& registers, const Tile& tile) const {
    const DType type = region_.slots[target.slot].dtype;
    std::byte* memory = memory_[target.slot];
    const float* guard = target.guard < 0 ? nullptr : registers.of<float>(target.guard);
    with_register(type, [&]<Register R>(R) {
      const R* values = registers.of<R>(target.value);
      runs(target.offset, registers, tile, [&](std::int64_t at, std::int64_t offset, std::int64_t count) {
        if (type == dtype_of<R> && guard == nullptr) {
          std::memcpy(memory + sizeof(R) * offset, values + at, sizeof(R) * count);
          return;
        }
        for (std::int64_t i = 0; i < count; ++i) {
          if (guard == nullptr || guard[at + i] != 0) write(memory, type, offset + i, values[at + i]);
        }
      });
    });
  }

  void set_stencil_variable(int id, Registers& registers, const Tile& tile, std::int64_t row) const {
    const auto& [source, down, across] = *region_.stencil;
    const std::int64_t variable = region_.code[id].immediate;
    const std::int64_t pixel = tile.start[Region::row_variable] + row;
    if (variable < Region::first_tap_variable) {
      const std::array coordinates{tile.image, pixel / across.grid, pixel % across.grid, pixel / across.source,
                                   pixel % across.source};
      std::fill_n(registers.integers(id) + row * tile.width, tile.width,
                  coordinates[variable - Region::image_variable]);
      return;
    }
    const std::int64_t line = pixel / across.grid * down.step + down.distances[variable - Region::first_tap_variable];
    const std::int64_t column =
        pixel % across.grid * across.step + across.distances[variable - Region::first_tap_variable];
    float* tap = registers.of<float>(id) + row * tile.width;
    if (line >= 0 && line < down.source && column >= 0 && column < across.source) {
      std::copy_n(source_.data() + (line * across.source + column) * tile.width, tile.width, tap);
    } else {
      std::fill_n(tap, tile.width, 0);
    }
  }

  void compute_source(const Stage& stage, Registers& elements, Tile tile) {
    const std::int64_t pixels = region_.stencil->down.source * region_.stencil->across.source;
    source_.resize(pixels * tile.width);
    for (std::int64_t& row = tile.start[Region::row_variable]; row < pixels; row += height_) {
      tile.height = std::min(height_, pixels - row);
      execute(stage.source_code, {}, elements, tile);
      std::copy_n(elements.of<float>(region_.stencil->source), tile.size(), source_.data() + row * tile.width);
    }
  }

  void execute(const std::vector<int>& ids, const std::vector<Region::Store>& stores, Registers& registers,
               const Tile& tile) const {
    for (const int id : ids) {
      const Instruction& instruction = region_.code[id];
      if (instruction.opcode == Opcode::load) {
        load(id, registers, tile);
      } else if (instruction.opcode == Opcode::variable && instruction.immediate >= Region::image_variable) {
        for (std::int64_t row = 0; row < tile.height; ++row) set_stencil_variable(id, registers, tile, row);
      } else if (instruction.opcode == Opcode::variable) {
        runs(id, registers, tile, [&](std::int64_t at, std::int64_t value, std::int64_t count) {
          for (std::int64_t i = 0; i < count; ++i) registers.integers(id)[at + i] = value + i;
        });
      } else if (!is_reduction(instruction.opcode)) {
        registers.compute(id, tile.size());
      }
    }
    for (const Region::Store& target : stores) store(target, registers, tile);
  }

  /// Adds a tile's terms to the totals, or starts them.
  template <class Total, Element Term>
    requires std::is_arithmetic_v<Total>
  static void accumulate(Opcode opcode, std::vector<Total>& totals, const Term* terms, const Tile& tile) {
    const bool starts = totals.empty();
    if (starts) totals.assign(terms, terms + tile.width);
    for (std::int64_t row = starts ? 1 : 0; row < tile.height; ++row) {
      const Term* term = terms + row * tile.width;
      for (Total& total : totals) {
        const auto next = static_cast<Total>(*term++);
        if (opcode != Opcode::reduce_sum) {
          total = opcode == Opcode::reduce_max ? larger(total, next) : smaller(total, next);
        } else if constexpr (std::integral<Total>) {
          __builtin_add_overflow(total, next, &total);
        } else {
          total += next;
        }
      }
    }
  }

  void sweep(const Stage& stage, Registers& lanes, Registers& elements, Tile tile) {
    for (const int id : stage.invariants) {
      with_register(region_.code[id].type, [&]<Register R>(R) {
        for (std::int64_t at = 0; at < height_ * tile.width; at += tile.width)
          std::copy_n(lanes.of<R>(id), tile.width, elements.of<R>(id) + at);
      });
    }
    std::vector<std::vector<double>> reals(stage.reductions.size());
    std::vector<std::vector<std::int64_t>> integers(stage.reductions.size());
    const std::int64_t pixels =
        region_.stencil ? region_.stencil->down.grid * region_.stencil->across.grid : region_.rows;
    for (std::int64_t row = 0; row < region_.rows; row += tile.height) {
      tile.image = row / pixels;
      tile.start[Region::row_variable] = row % pixels;
      tile.height = std::min(height_, pixels - row % pixels);
      if (region_.stencil && row % pixels == 0) compute_source(stage, elements, tile);
      execute(stage.element_code, stage.element_stores, elements, tile);
      for (std::size_t k = 0; k < stage.reductions.size(); ++k) {
        const Instruction& reduction = region_.code[stage.reductions[k]];
        if (is_integer(reduction.type)) {
          accumulate(reduction.opcode, integers[k], elements.integers(reduction.args[0]), tile);
        } else if (reduction.type == DType::f64) {
          accumulate(reduction.opcode, reals[k], elements.of<double>(reduction.args[0]), tile);
        } else {
          accumulate(reduction.opcode, reals[k], elements.of<float>(reduction.args[0]), tile);
        }
      }
    }
    for (std::size_t k = 0; k < stage.reductions.size(); ++k) {
      const int id = stage.reductions[k];
      for (std::size_t i = 0; i < integers[k].size(); ++i)
        lanes.integers(id)[i] = wrapped(integers[k][i], region_.code[id].type);
      with_register(region_.code[id].type, [&]<Register R>(R) {
        for (std::size_t i = 0; i < reals[k].size(); ++i) lanes.of<R>(id)[i] = static_cast<R>(reals[k][i]);
      });
    }
  }

  Region region_;
  std::vector<Stage> stages_;
  std::int64_t width_;
  std::int64_t height_;
  std::vector<std::byte*> memory_;
  std::vector<std::optional<Affine>> affine_;
  std::vector<std::vector<int>> lane_code_;
  /// A stencil's source, for one image and the lanes of one tile.
  std::vector<float> source_;
};

}  // namespace tsched::detail::host

#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "tsched/cuda/codegen/shifted_loads.hpp"
#include "tsched/cuda/codegen/tiling.hpp"

namespace tsched::detail::cuda {

/// Writes a tiled region as the body of a device function, which has `block` and a pointer pn for each slot.
///
/// `Region` defines lanes, sweeps and totals. Threads have two roles. As a *sweeper*, each loops over rows of its
/// lanes. Between sweeps, each of the block's first threads is the *owner* of one lane: it finishes that lane's
/// reductions, computes what depends on them, and broadcasts it to the sweepers through shared memory.
class RegionWriter {
 public:
  /// With `given_parts`, another kernel runs the first sweep, and leaves so many partial totals for each lane.
  RegionWriter(const Region& region, const Tiling& tiling, std::int64_t given_parts = 0)
      : region_(&region), g_(region, tiling), stages_(stages_of(region)), given_parts_(given_parts) {
    for (const Instruction& instruction : region.code) {
      const bool reads = instruction.opcode == Opcode::load || is_reduction(instruction.opcode);
      from_memory_.push_back(
          reads || std::ranges::any_of(instruction.args, [&](int arg) { return arg >= 0 && from_memory_[arg]; }));
      partials_at_.push_back(workspace_);
      if (is_reduction(instruction.opcode) && is_split()) {
        workspace_ +=
            round_up(parts_of(instruction.immediate) * g_.tiles * g_.tile_lanes * bytes_of(instruction.type), 256);
      }
    }
  }

  [[nodiscard]] const Geometry& geometry() const { return g_; }
  [[nodiscard]] std::int64_t workspace() const { return workspace_; }
  [[nodiscard]] int launches() const { return is_split() ? static_cast<int>(stages_.size()) : 1; }
  [[nodiscard]] std::int64_t blocks(int launch) const {
    return g_.tiles * (is_split() && !stages_[launch].sweeps() ? 1 : g_.parts);
  }

  /// Where one of the first sweep's reductions has its partial totals, and how many elements apart they lie.
  [[nodiscard]] std::string given_partials(std::size_t which) const {
    return cat("workspace + ", partials_at_[stages_[0].reductions[which]], ", ", g_.tiles * g_.tile_lanes);
  }

  [[nodiscard]] std::string body(int launch) {
    out_.clear();
    write_thread_roles();
    const int first = is_split() ? launch : 0;
    const int last = is_split() ? launch : static_cast<int>(stages_.size()) - 1;
    for (int k = 0; k < static_cast<int>(stages_.size()) && k <= last; ++k) declare_totals(k);
    declare_resident_loads();
    for (int k = first; k <= last; ++k) {
      if (!is_split() || k > 0) load_for_owners(k);
      for (int earlier = is_split() ? 0 : k; earlier < k; ++earlier) read_partials(earlier);
      if (!is_split() && k > 0) finish_totals(k - 1, g_.cluster);
      write_owners(k);
      if (stages_[k].sweeps()) write_sweep(k);
      if (is_split() && !stages_[k].reductions.empty()) write_partials(k);
    }
    // A block's shared memory must last until the others have read it.
    if (g_.cluster && last > 0) out_ += "cluster_wait();\n";
    return out_;
  }

 private:
  [[nodiscard]] bool is_split() const {
    return given_parts_ > 0 || (g_.parts > 1 && !g_.cluster && stages_.size() > 1);
  }
  [[nodiscard]] std::int64_t parts_of(std::int64_t k) const {
    return k == 0 && given_parts_ > 0 ? given_parts_ : g_.parts;
  }
  [[nodiscard]] const char* type_of(int id) const { return register_type(region_->code[id].type); }
  [[nodiscard]] int lanes_per_thread() const { return g_.by_column ? g_.vector : 1; }

  [[nodiscard]] const char* operation(int id) const { return operation_of(region_->code[id]); }
  [[nodiscard]] std::string identity(int id) const { return identity_of(region_->code[id]); }

  void write_thread_roles() {
    // Consecutive blocks take consecutive tiles, for locality, unless a cluster needs them on one tile.
    out_ += cat("typedef ", region_->index_type == DType::i64 ? "u64" : "unsigned", " Index;\n",
                g_.cluster ? cat("const Index tile = block / ", g_.parts, ", part = block % ", g_.parts)
                           : cat("const Index tile = block % ", g_.tiles, ", part = block / ", g_.tiles),
                ";\n",
                g_.by_column ? cat("const int tx = threadIdx.x % ", g_.width, ", ty = threadIdx.x / ", g_.width)
                             : cat("const int tx = threadIdx.x / ", g_.depth, ", ty = threadIdx.x % ", g_.depth),
                ";\n");
    out_ += cat("const Index swept = tile * ", g_.tile_lanes, " + tx * ", lanes_per_thread(), ", owned = tile * ",
                g_.tile_lanes, " + threadIdx.x;\n");
    const auto in_range = [&](const char* lane) {
      return region_->lanes() % g_.tile_lanes == 0 ? "" : cat(" && ", lane, " < ", region_->lanes());
    };
    out_ += cat("const bool sweeper = threadIdx.x < ", g_.width * g_.depth, in_range("swept"),
                ", owner = threadIdx.x < ", g_.tile_lanes, in_range("owned"), ";\n");
  }

  void declare_totals(int k) {
    for (const int id : stages_[k].reductions) {
      out_ += cat(type_of(id), " total", id, ", a", id, "[", g_.vector, "];\nEACH(l, ", g_.vector, ") a", id,
                  "[l] = ", identity(id), ";\n");
    }
  }

  /// If a load stays in registers across sweeps, the sweep that issues it. Memory that the region writes is reloaded.
  [[nodiscard]] std::optional<int> resident_from(int id) const {
    const Instruction& load = region_->code[id];
    if (!g_.resident || !is_early_load(id) || region_->slots[load.immediate].written) return std::nullopt;
    const auto loads = [&](const Stage& stage) { return std::ranges::binary_search(stage.element_code, id); };
    if (std::ranges::count_if(stages_, loads) < 2) return std::nullopt;
    return static_cast<int>(std::ranges::find_if(stages_, loads) - stages_.begin());
  }

  void declare_resident_loads() {
    const ScopeWriter scope(*region_, g_.vector, out_);
    for (int id = 0; id < std::ssize(region_->code); ++id) {
      if (scope.is_single_load(id) && resident_from(id))
        out_ += cat(scope.pack_type(id), " v", id, "[", g_.unroll, "];\n");
    }
  }

  /// A block-wide (or cluster-wide) reduction of the sweepers' accumulators into the owners' totals.
  void finish_totals(int k, bool across_cluster) {
    const std::vector<int>& ids = stages_[k].reductions;
    for (const int id : ids) {
      out_ += cat("__shared__ __align__(16) ", type_of(id), " table", id, "[", g_.table_rows, "][", g_.tile_lanes,
                  "];\n", g_.by_column ? "fold_columns<" : "fold_rows<", operation(id), ", ", g_.vector, ", ", g_.width,
                  g_.by_column ? "" : cat(", ", g_.depth), ">(a", id, ", table", id, ");\n");
    }
    out_ += "__syncthreads();\n";
    for (const int id : ids)
      out_ += cat("if (owner) total", id, " = fold_table<", operation(id), ">(table", id, ");\n");
    if (!across_cluster) return;
    for (const int id : ids) out_ += cat("if (owner) table", id, "[0][threadIdx.x] = total", id, ";\n");
    out_ += cat(k > 0 ? "cluster_wait();\n" : "", "cluster_arrive();\ncluster_wait();\n");
    for (const int id : ids) {
      out_ += cat("if (owner) total", id, " = fold_cluster<", operation(id), ", ", g_.parts, ">(table", id,
                  "[0] + threadIdx.x);\n");
    }
    out_ += "cluster_arrive();\n";
  }

  [[nodiscard]] std::string partial(int id, const char* part, const char* lane) const {
    return cat("(workspace + ", partials_at_[id], ", ", part, " * ", g_.tiles * g_.tile_lanes, " + ", lane);
  }

  void write_partials(int k) {
    finish_totals(k, false);
    for (const int id : stages_[k].reductions) {
      out_ += cat("if (owner) store<", memory_type(region_->code[id].type), ", 1>", partial(id, "part", "owned"),
                  ", &total", id, ");\n");
    }
  }

  /// Each block reduces all of its tile's partial totals itself, in a fixed order: no extra kernel, and no atomics.
  void read_partials(int k) {
    const std::int64_t turns = ceil_div(parts_of(k), g_.depth);
    out_ += cat("_Pragma(\"unroll ", std::min<std::int64_t>(turns, 4), "\") for (int turn = 0; turn < ", turns,
                "; ++turn) {\n", "const Index from = turn * ", g_.depth, " + ty;\nconst bool live = sweeper && from < ",
                parts_of(k), ";\n");
    for (const int id : stages_[k].reductions) {
      out_ +=
          cat("const auto v", id, " = load<", memory_type(region_->code[id].type), ", ", lanes_per_thread(), ">",
              partial(id, "from", "swept"), ", live);\nEACH(l, ", lanes_per_thread(), ") a", id, "[l] = fold<",
              operation(id), ", ", type_of(id), ">(a", id, "[l], live ? get(v", id, ", l) : ", identity(id), ");\n");
    }
    out_ += "}\n";
    finish_totals(k, false);
  }

  [[nodiscard]] std::vector<int> handed_over(int k) const { return cuda::handed_over(*region_, stages_, k); }

  [[nodiscard]] std::vector<int> owner_code(int k) const {
    std::vector<int> roots = Stage::operands(stages_[k].lane_stores);
    for (const int id : handed_over(k)) roots.push_back(id);
    return region_->cone(roots);
  }

  [[nodiscard]] bool is_early_load(int id) const {
    const auto [offset, guard, unused] = region_->code[id].args;
    return region_->code[id].opcode == Opcode::load && !from_memory_[offset] && (guard < 0 || !from_memory_[guard]);
  }

  /// Issues the owners' loads before the reduction, which hides their latency.
  void load_for_owners(int k) {
    std::vector<int> loads = owner_code(k);
    std::erase_if(loads, [&](int id) { return !is_early_load(id); });
    for (const int id : loads) out_ += cat(type_of(id), " early", k, "_", id, ";\n");
    out_ += "if (owner) {\nconst Index lane = owned;\nconst bool live = true;\n";
    ScopeWriter(*region_, 1, out_).write_uniform(region_->cone(loads));
    for (const int id : loads) out_ += cat("early", k, "_", id, " = t", id, ";\n");
    out_ += "}\n";
  }

  void write_owners(int k) {
    const std::vector<int> ids = owner_code(k);
    if (ids.empty()) return;
    ScopeWriter scope(*region_, 1, out_);
    for (const int id : ids) {
      if (is_reduction(region_->code[id].opcode)) scope.give(id, cat("total", id));
      if (is_early_load(id) && (!is_split() || k > 0)) scope.give(id, cat("early", k, "_", id));
    }
    for (const int id : handed_over(k))
      out_ += cat("__shared__ __align__(16) ", type_of(id), " hand", k, "_", id, "[", g_.tile_lanes, "];\n");
    out_ += "if (owner) {\nconst Index lane = owned;\nconst bool live = true;\n";
    scope.write(ids, stages_[k].lane_stores, "if (part == 0) ", [&] {
      std::string text;
      for (const int id : handed_over(k)) text += cat("hand", k, "_", id, "[threadIdx.x] = ", scope.name(id), ";\n");
      return text;
    });
    out_ += stages_[k].sweeps() ? "}\n__syncthreads();\n" : "}\n";
  }

  /// Hoists the sweep's loop invariants into registers.
  void write_invariants(int k, ScopeWriter& scope) {
    const std::vector<int> handed = handed_over(k);
    std::vector<int> own = stages_[k].invariants;
    std::erase_if(own, [&](int id) { return std::ranges::binary_search(handed, id); });
    for (const int id : handed) {
      const int count = scope.varies(id) ? g_.vector : 1;
      out_ += cat(type_of(id), " i", id, "[", count, "];\nEACH(l, ", count, ") i", id, "[l] = hand", k, "_", id,
                  "[tx * ", lanes_per_thread(), " + l];\n");
    }
    scope.hoist(own);
    for (const int id : handed) scope.give(id, cat("i", id, scope.varies(id) ? "[l]" : "[0]"));
  }

  /// The previous kernel's last rows are still in L2, so the first sweep runs backwards, and sweeps alternate
  /// direction. Within a launch a thread has the same rows in every sweep, since it may read back what it stored.
  [[nodiscard]] std::string chunk_of(int k, int batch, const std::string& round) const {
    const std::string turn = cat(round, " / ", g_.unroll / batch);
    return k % 2 == 1 ? cat("(", turn, " * ", g_.parts, " + part)")
                      : cat("((", turns() - 1, " - ", turn, ") * ", g_.parts, " + ",
                            stages_.size() == 1 ? cat(g_.parts - 1, " - part") : "part", ")");
  }

  /// With a pitch, the thread's place along a line of the grid.
  [[nodiscard]] std::string column_of(const std::string& chunk) const {
    return cat(chunk, " % ", ceil_div(g_.pitch, g_.depth), " * ", g_.depth, " + ty");
  }

  [[nodiscard]] std::int64_t row_stride() const { return g_.pitch > 0 ? g_.pitch : g_.depth; }

  [[nodiscard]] std::string first_row(int k, int batch, const std::string& round) const {
    const std::string chunk = chunk_of(k, batch, round);
    return cat(chunk, g_.pitch > 0 ? cat(" / ", ceil_div(g_.pitch, g_.depth)) : "", " * ", row_stride() * g_.unroll,
               " + ", round, " % ", g_.unroll / batch, " * ", row_stride() * batch, " + ",
               g_.pitch > 0 ? column_of(chunk) : "ty");
  }

  [[nodiscard]] std::int64_t turns() const { return ceil_div(g_.chunks, g_.parts); }

  /// A sweep with registers for only one row at a time would stall on each, so it prefetches a later row into L2.
  void write_prefetch(int k, std::int64_t rounds, const std::vector<int>& loads, ScopeWriter scope) {
    std::vector<int> middles;
    for (std::size_t slot = 0; slot < region_->slots.size(); ++slot) {
      std::vector<int> own = loads;
      std::erase_if(own, [&](int id) { return region_->code[id].immediate != static_cast<std::int64_t>(slot); });
      if (!own.empty()) middles.push_back(own[own.size() / 2]);
    }
    out_ += cat("if (round + 2 < ", rounds, ") {\nconst Index step = ", first_row(k, 1, "(round + 2)"),
                ", row = step * ", g_.by_column ? 1 : g_.vector, ";\n");
    scope.write_uniform(addresses_of(*region_, middles));
    for (const int id : middles) out_ += scope.prefetch(id);
    out_ += "}\n";
  }

  [[nodiscard]] std::vector<ShiftedLoad> shifted_loads(const Stage& stage, const ScopeWriter& scope) const {
    std::vector<int> aligned = stage.element_code;
    std::erase_if(aligned, [&](int id) { return !scope.is_vector_load(id) || !is_early_load(id); });
    std::vector<ShiftedLoad> found;
    for (const int id : stage.element_code) {
      if (!is_early_load(id) || scope.is_single_load(id)) continue;
      if (const std::optional<ShiftedLoad> load = as_shifted(*region_, id, aligned, g_.vector)) found.push_back(*load);
    }
    return found;
  }

  /// Takes what it can from the vector load's registers, and loads the elements beyond its end one by one.
  void write_shifted(const ShiftedLoad& load, int batch, const std::string& each_row, ScopeWriter scope) {
    out_ += cat(type_of(load.id), " n", load.id, "[", batch, "][", g_.vector, "];\n", each_row);
    const std::vector<int> addresses = addresses_of(*region_, {load.id});
    scope.write_uniform(addresses);
    scope.open_varying(addresses);
    const int guard = region_->code[load.id].args[1];
    out_ += cat("const int from = l + ", load.distance, ";\nn", load.id, "[u][l] = from < 0 || from >= ", g_.vector,
                " ? ", scope.element_load(load.id), " : ", guard < 0 ? "true" : scope.name(guard), " ? get(v",
                load.aligned, "[u], from & ", g_.vector - 1, ") : 0;\n}\n}\n");
  }

  void write_sweep(int k) {
    const Stage& stage = stages_[k];
    ScopeWriter scope(*region_, g_.vector, out_);
    out_ += "if (sweeper) {\nconst Index lane = swept;\nconst bool live = true;\n";
    write_invariants(k, scope);
    // A resident tiling cannot skip a sweep, since later ones use what it loads.
    if (const std::vector<int> conditions = conditions_of(*region_, stage); !conditions.empty() && !g_.resident) {
      out_ += "bool needed = false;\n";
      for (const int id : conditions) out_ += cat("EACH(l, ", g_.vector, ") needed |= ", scope.name(id), ";\n");
      out_ += "if (needed)\n";
    }

    const std::vector<ShiftedLoad> shifted = shifted_loads(stage, scope);
    const int most =
        g_.resident ? g_.unroll : rows_at_once(loads_of(*region_, stage) - static_cast<int>(shifted.size()));
    int batch = std::min(g_.unroll, most);
    while (g_.unroll % batch != 0) --batch;
    const std::int64_t rounds = turns() * (g_.unroll / batch);
    const bool is_exact = g_.pitch % g_.depth == 0 && (g_.pitch == 0 || g_.rows % (g_.pitch * g_.unroll) == 0) &&
                          turns() * g_.parts * g_.depth * g_.unroll == g_.rows;
    const std::string each_row =
        cat("EACH(u, ", batch, ") {\nconst Index step = first + u * ", row_stride(), ", row = step * ",
            g_.by_column ? 1 : g_.vector, ";\nconst bool live = ", is_exact ? "true" : cat("step < ", g_.rows), ";\n");
    out_ += cat("_Pragma(\"unroll 1\") for (Index round = 0; round < ", rounds,
                "; ++round) {\nconst Index first = ", first_row(k, batch, "round"), ";\n");
    if (g_.pitch % g_.depth != 0)
      out_ += cat("if (", column_of(chunk_of(k, batch, "round")), " >= ", g_.pitch, ") continue;\n");

    // Issue all loads before any store. The compiler cannot reorder them itself, since outputs may alias inputs.
    std::vector<int> loads = stage.element_code;
    std::erase_if(loads, [&](int id) { return !scope.is_single_load(id) || !is_early_load(id); });
    for (const int id : loads) {
      if (!resident_from(id)) out_ += cat(scope.pack_type(id), " v", id, "[", batch, "];\n");
    }
    out_ += each_row;
    ScopeWriter loading = scope;
    loading.write_uniform(addresses_of(*region_, loads));
    for (const int id : loads) {
      if (resident_from(id).value_or(k) == k) out_ += cat("v", id, "[u] = ", loading.vector_load(id, "live"), ";\n");
    }
    out_ += "}\n";
    for (const ShiftedLoad& load : shifted) write_shifted(load, batch, each_row, scope);
    if (most == 1 && rounds > 4) write_prefetch(k, rounds, loads, scope);
    for (const int id : loads) scope.give(id, cat("get(v", id, "[u], ", scope.varies(id) ? "l)" : "0)"));
    for (const ShiftedLoad& load : shifted) scope.give(load.id, cat("n", load.id, "[u][l]"));

    out_ += cat(each_row, "if (!live) continue;\n");
    scope.write(stage.element_code, stage.element_stores, "", [&] {
      std::string text;
      for (const int id : stage.reductions) text += scope.accumulation(region_->code[id], cat("a", id, "[l]"));
      return text;
    });
    out_ += "}\n}\n}\n";
  }

  const Region* region_;
  Geometry g_;
  std::vector<Stage> stages_;
  std::int64_t given_parts_;
  /// Whether each value depends on a load or a total.
  std::vector<bool> from_memory_;
  std::vector<std::int64_t> partials_at_;
  std::int64_t workspace_ = 0;
  std::string out_;
};

}  // namespace tsched::detail::cuda

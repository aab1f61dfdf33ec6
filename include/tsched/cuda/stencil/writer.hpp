#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/cuda/stencil/skeleton.hpp"
#include "tsched/cuda/stencil/tiling.hpp"

namespace tsched::detail::cuda {

/// Fills the skeletons' holes for one tiling.
class StencilWriter {
 public:
  /// `parameters` declares the kernel's arguments, argn, and its workspace.
  StencilWriter(const StencilCode& code, const StencilGeometry& geometry, std::string parameters)
      : code_(&code), region_(code.region), g_(&geometry), parameters_(std::move(parameters)) {}

  [[nodiscard]] std::string sweep(const std::string& name) const {
    Holes holes{{"name", name}, {"constants", constants()}};
    write_tables(holes["fill_tables"]);
    write_copies(source_copies(), holes["copy_source"]);
    write_copies(row_copies(), holes["copy_rows"]);
    write_source(holes["before_source"], holes["source"]);
    write_row(holes["before_rows"], holes["row"]);
    return filled(stencil_sweep, std::move(holes));
  }

  /// It follows `sweep` in the same source.
  [[nodiscard]] std::string finish(const std::string& name) const {
    std::string out;
    ScopeWriter scope(*region_, 1, out);
    std::vector<bool> is_carried(region_->code.size());
    for (std::size_t k = 0; const int id : code_->carried) {
      out += cat("const auto v", id, " = load<F32, 1>(workspace, ", carried_offset(k++), ", live);\n");
      scope.give(id, cat("get(v", id, ", 0)"));
      is_carried[id] = true;
    }
    const std::vector<int> ids = region_->cone(Stage::operands(code_->lane_stores), is_carried);
    // Issuing the loads before the totals are added up hides their latency.
    std::vector<int> loads = ids;
    std::erase_if(loads, [&](int id) { return !code_->is_early_load(id); });
    scope.write_uniform(region_->cone(loads));
    Holes holes{{"name", name}, {"loads", std::exchange(out, {})}};
    for (int k = 0; const int id : code_->sweep.reductions) scope.give(id, cat("table[0][", k++, "][own]"));
    scope.write(ids, code_->lane_stores, "", [] { return std::string(); });
    holes["lanes"] = out;
    return filled(stencil_finish, std::move(holes));
  }

 private:
  using Holes = std::map<std::string_view, std::string>;
  /// Each copied load, and where its tile starts.
  using Copies = std::vector<std::pair<int, std::string>>;

  [[nodiscard]] std::string filled(std::string_view skeleton, Holes holes) const {
    holes["parameters"] = parameters_;
    for (int k = 0; const Region::Slot& slot : region_->slots)
      holes["slots"] += cat("char* const p", k++, " = arg", slot.argument, ";\n");
    std::string text;
    for (std::size_t at = skeleton.find('@'); at != std::string_view::npos; at = skeleton.find('@')) {
      const std::size_t end = skeleton.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + 1);
      text += cat(skeleton.substr(0, at), holes.at(skeleton.substr(at + 1, end - at - 1)));
      skeleton.remove_prefix(end);
    }
    return cat(text, skeleton);
  }

  [[nodiscard]] static std::string constants_of(const char* name, const TiledAxis& a) {
    return cat("struct ", name, " { static constexpr int grid = ", a.grid, ", source = ", a.source, ", step = ", a.step,
               ", reach = ", a.reach, ", span = ", a.span, ", patch = ", a.patch, ", patches = ", a.patches,
               ", tile = ", a.tile, ", tiles = ", a.tiles, ", window = ", a.window, ", box = ", a.box,
               ", skip = ", a.skip, ", staged = ", a.staged, "; };\n");
  }

  [[nodiscard]] std::string constants() const {
    return cat(region_->index_type == DType::i64 ? "typedef i64 Index;\ntypedef u64 Count;\n"
                                                 : "typedef int Index;\ntypedef unsigned Count;\n",
               constants_of("Down", g_->lines), constants_of("Across", g_->columns),
               "constexpr Count TILES = ", g_->tiles, ";\nconstexpr int ALL_LANES = ", region_->inner,
               ", LANE_TILES = ", g_->lane_tiles, ", LANES = ", g_->lanes, ", RUN = ", code_->run, ", V = ", g_->vector,
               ";\nconstexpr int THREADS = ", g_->threads, ", DEPTH = ", g_->depth, ", RESIDENT = ", g_->resident,
               ", PASSES = ", g_->passes, ", PARTS = ", g_->parts, ", TOTALS = ", code_->sweep.reductions.size(),
               ", SPLITS = ", g_->splits, ", FINISH_LANES = ", g_->finish_lanes,
               ";\nconstexpr int STAGED = ", memory_type(g_->staged_type), ", BOX_BYTES = ", g_->box_bytes,
               ", SOURCE_COPIES_BYTES = ", g_->source_copies_bytes, ", ROW_COPIES_BYTES = ", g_->row_copies_bytes, ";");
  }

  [[nodiscard]] const char* type_of(int id) const { return register_type(region_->code[id].type); }

  [[nodiscard]] static std::string carried_offset(std::size_t k) {
    return cat("((i64)PARTS * TOTALS + ", k, ") * ALL_LANES + lane");
  }

  /// A scope that knows the skeleton's coordinates and taps.
  [[nodiscard]] ScopeWriter scope_of(int vector, std::string& out) const {
    constexpr std::array names{"image", "line", "column", "source_line", "source_column"};
    ScopeWriter scope(*region_, vector, out);
    for (int id = 0; id < std::ssize(region_->code); ++id) {
      const Instruction& each = region_->code[id];
      if (each.opcode != Opcode::variable || each.immediate < Region::image_variable) continue;
      const std::int64_t tap = each.immediate - Region::first_tap_variable;
      scope.give(id, tap < 0 ? names[each.immediate - Region::image_variable]
                             : cat("TAP(", region_->stencil->down.distances[tap] - g_->lines.reach, ", ",
                                   region_->stencil->across.distances[tap] - g_->columns.reach, ", ",
                                   element(scope, id), ")"));
    }
    return scope;
  }

  [[nodiscard]] static const char* element(const ScopeWriter& scope, int id) { return scope.varies(id) ? "l" : "0"; }

  /// What the roots need that the scope has no name for.
  [[nodiscard]] std::vector<int> missing(const ScopeWriter& scope, const std::vector<int>& roots) const {
    std::vector<bool> known;
    for (int id = 0; id < std::ssize(region_->code); ++id) known.push_back(scope.knows(id));
    return region_->cone(roots, known);
  }

  void write_address(int load, ScopeWriter& scope) const {
    const auto [offset, guard, unused] = region_->code[load].args;
    scope.write_uniform(missing(scope, {offset, guard < 0 ? offset : guard}));
  }

  [[nodiscard]] std::string table_of(int id) const {
    std::int64_t at = 0;
    for (const int other : code_->tabled) at += other < id ? g_->table_bytes(region_->code[other].type) : 0;
    return cat("((", type_of(id), "*)(tables + ", at, "))");
  }

  void write_tables(std::string& out) const {
    ScopeWriter scope(*region_, 1, out);
    scope.write_uniform(region_->cone(code_->tabled));
    for (const int id : code_->tabled) out += cat(table_of(id), "[own] = ", scope.name(id), ";\n");
    for (std::size_t k = 0; const int id : code_->carried)
      out += cat("if (part == 0) ((float*)workspace)[", carried_offset(k++), "] = ", scope.name(id), ";\n");
  }

  [[nodiscard]] Copies source_copies() const {
    Copies copies;
    for (std::int64_t at = 0; const int id : code_->source.copied) {
      copies.emplace_back(id, cat("source_copies + ", at));
      at += g_->source_copy_bytes(code_->stored_type(id));
    }
    return copies;
  }

  [[nodiscard]] Copies row_copies() const {
    Copies copies;
    for (std::int64_t at = 0; const int id : code_->rows.copied) {
      copies.emplace_back(id, cat("row_copies + ", at));
      at += g_->row_copy_bytes(code_->stored_type(id));
    }
    return copies;
  }

  void write_copies(const Copies& copies, std::string& out) const {
    ScopeWriter scope = scope_of(code_->run, out);
    for (const auto& [id, start] : copies) {
      write_address(id, scope);
      const int bits = bits_of(code_->stored_type(id));
      out += scope.vector_copy(id, cat(start, " + place ", bits < 8 ? "/ 8" : cat("* ", bits / 8)));
    }
  }

  /// Starts a phase: `before` gets what a thread reads once for a tile, and `out` its copies of one pixel.
  [[nodiscard]] ScopeWriter open(const StencilCode::Phase& phase, const Copies& copies, int vector, std::string& before,
                                 std::string& out) const {
    ScopeWriter scope = scope_of(vector, out);
    for (const int id : phase.tabled) {
      out += cat(type_of(id), " i", id, "[", vector, "];\nEACH(l, ", vector, ") i", id, "[l] = ", table_of(id),
                 "[own + l];\n");
      scope.give(id, cat("i", id, "[", element(scope, id), "]"));
    }
    for (const int id : phase.per_image) {
      write_address(id, scope);
      out += cat("const auto v", id, " = ", scope.vector_load(id, "live"), ";\n");
      scope.give(id, cat("get(v", id, ", ", element(scope, id), ")"));
    }
    before = std::exchange(out, {});
    for (const auto& [id, start] : copies) {
      out += cat("const auto v", id, " = load<", memory_type(code_->stored_type(id)), ", ", vector, ">(", start,
                 ", place, true);\n");
      scope.give(id, cat("get(v", id, ", ", element(scope, id), ")"));
    }
    return scope;
  }

  void write_source(std::string& before, std::string& out) const {
    ScopeWriter scope = open(code_->source, source_copies(), code_->run, before, out);
    int id = region_->stencil->source;
    const std::vector<int> ids = missing(scope, {id});
    scope.write_uniform(ids);
    scope.open_varying(ids);
    // Packing a 16-bit real rounds it, so it need not be rounded before.
    const Instruction& last = region_->code[id];
    if (last.opcode == Opcode::convert && g_->staged_type == last.type && scope.knows(last.args[0]) &&
        is_real(region_->code[last.args[0]].type)) {
      id = last.args[0];
    }
    out += cat("value[l] = ", scope.name(id), ";\n}");
  }

  void write_row(std::string& before, std::string& out) const {
    ScopeWriter scope = open(code_->rows, row_copies(), g_->vector, before, out);
    scope.write(missing(scope, code_->rows.roots), code_->sweep.element_stores, "if (pass == 0) ", [&] {
      std::string text;
      for (int k = 0; const int id : code_->sweep.reductions) {
        const int term = region_->code[id].args[0];
        const auto [a, b, unused] = region_->code[term].args;
        const std::string total = cat("totals[", k++, "][l]");
        text += code_->sums_taps(id) ? "if (pass == PASSES - 1) " : "if (pass == 0) ";
        text += code_->is_product(term) && scope.knows(a) && scope.knows(b)
                    ? cat(total, " = fmaf(", scope.name(a), ", ", scope.name(b), ", ", total, ");\n")
                    : cat(total, " += ", scope.name(term), ";\n");
      }
      return text;
    });
  }

  const StencilCode* code_;
  const Region* region_;
  const StencilGeometry* g_;
  std::string parameters_;
};

}  // namespace tsched::detail::cuda

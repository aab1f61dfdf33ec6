#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tsched/cuda/codegen/region_writer.hpp"
#include "tsched/cuda/product/tiling.hpp"

namespace tsched::detail::cuda {

/// Writes an epilogue's head as the body of a device function, which has `consumer` and a pointer pn for each slot.
class EpilogueWriter {
 public:
  explicit EpilogueWriter(const Epilogue& epilogue)
      : epilogue_(&epilogue), head_(&epilogue.head), sweep_(stages_of(epilogue.head)[0]) {
    const ScopeWriter scope(*head_, vector, out_);
    std::vector<bool> is_loaded(head_->code.size());
    for (const int id : sweep_.element_code) {
      const Instruction& each = head_->code[id];
      const bool waits = std::ranges::any_of(each.args, [&](int arg) { return arg >= 0 && is_loaded[arg]; });
      is_loaded[id] = waits || each.opcode == Opcode::load;
      needs_.work += scope.varies(id) ? 1 : 0;
      const bool is_given = id == epilogue.product || (epilogue.partner && id == epilogue.partner->load);
      if (is_given || waits || !scope.is_single_load(id)) continue;
      early_loads_.push_back(id);
      const int bits = bits_of(head_->slots[each.immediate].dtype);
      needs_.loaded += static_cast<int>(ceil_div(bits * (scope.varies(id) ? vector : 1), 32));
    }
    for (const int id : sweep_.invariants) needs_.kept += scope.varies(id) ? vector : 0;
    if (epilogue.partner) needs_.columns = 2 * epilogue.partner->distance;
    if (epilogue.by_row) return;
    for (const int id : epilogue.totals) needs_.kept += vector * (head_->code[id].type == DType::f64 ? 3 : 1);
    for (const int id : epilogue.totals) needs_.total_bytes += bytes_of(head_->code[id].type);
  }

  [[nodiscard]] const EpilogueNeeds& needs() const { return needs_; }

  /// For a function that says whether a thread's columns need the sweep. Ordinary data skips a rare one.
  [[nodiscard]] std::string needed() {
    const std::vector<int> conditions = conditions_of(*head_, sweep_);
    if (conditions.empty() || needs_.total_bytes == 0) return "";
    out_ = cat(index_type(), "const Index lane = lane_column(block_column());\nbool needed = false;\n");
    ScopeWriter scope(*head_, vector, out_);
    scope.write(head_->cone(conditions), {}, "", [&] {
      std::string text;
      for (const int id : conditions) text += cat("needed |= ", scope.name(id), ";\n");
      return text;
    });
    return out_ + "return needed;\n";
  }

  /// `tail` says where the partial totals go.
  [[nodiscard]] std::string body(const ProductGeometry& g, const RegionWriter* tail) {
    out_ = index_type();
    ScopeWriter scope(*head_, vector, out_);
    const std::vector<int> column_totals = epilogue_->by_row ? std::vector<int>{} : epilogue_->totals;
    for (const int id : column_totals) declare(cat("a", id), id, head_->code[id].type);
    const auto write_columns = [&](const char* first) {
      out_ += cat("const Index lane = lane_column(", first, ");\n");
      scope.hoist(sweep_.invariants);
    };
    if (g.keeps_columns) write_columns("block_column()");
    out_ += "consumer.for_each_tile([&](const Tile& tile) {\n";
    if (!g.keeps_columns) write_columns("tile.column");

    for (const int id : column_totals) {
      if (is_wide(id)) declare(cat("b", id), id, DType::f32);
    }
    write_load(scope);
    write_apply(scope, tail);
    out_ += cat("multiply_and_apply<", g.passes_ahead(needs_.loaded), ">(consumer, tile, fetch, apply);\n");
    for (const int id : column_totals) {
      if (is_wide(id)) out_ += cat("EACH(l, 8) a", id, "[l] += b", id, "[l];\n");
    }
    out_ += "});\n";
    for (std::size_t i = 0; i < column_totals.size(); ++i) {
      const Instruction& total = head_->code[column_totals[i]];
      out_ += cat("store_column_totals<", operation_of(total), ", ", memory_type(total.type), ", ",
                  epilogue_->tail->inner, ">(consumer, a", column_totals[i], ", ", tail->given_partials(i), ");\n");
    }
    return out_;
  }

 private:
  static constexpr int vector = 8;

  [[nodiscard]] std::string index_type() const {
    return cat("typedef ", head_->index_type == DType::i64 ? "u64" : "unsigned", " Index;\nconst bool live = true;\n");
  }

  /// A sum in f64 of narrower terms. A tile's few terms are first added up in f32, which is exact wherever they are
  /// alike enough to cancel later.
  [[nodiscard]] bool is_wide(int id) const {
    const Instruction& total = head_->code[id];
    const Instruction& term = head_->code[total.args[0]];
    return total.opcode == Opcode::reduce_sum && total.type == DType::f64 && term.opcode == Opcode::convert &&
           epilogue_->sums_moments && !epilogue_->by_row;
  }

  void declare(const std::string& name, int id, DType type) {
    out_ +=
        cat(register_type(type), " ", name, "[8];\nEACH(l, 8) ", name, "[l] = ", identity_of(head_->code[id]), ";\n");
  }

  void write_load(ScopeWriter scope) {
    out_ += "struct Inputs {\n";
    for (const int id : early_loads_) out_ += cat(scope.pack_type(id), " v", id, ";\n");
    out_ += "};\nconst auto fetch = [&](Index row) {\nInputs inputs;\n";
    scope.write_uniform(addresses_of(*head_, early_loads_));
    for (const int id : early_loads_) out_ += cat("inputs.v", id, " = ", scope.vector_load(id, "live"), ";\n");
    out_ += "return inputs;\n};\n";
  }

  void write_apply(ScopeWriter scope, const RegionWriter* tail) {
    const std::vector<int>& totals = epilogue_->totals;
    out_ += "const auto apply = [&](Index row, bool inside, Pack<element_type, 8> product, const Inputs& inputs) {\n";
    scope.give(epilogue_->product, "get(product, l)");
    if (const auto& partner = epilogue_->partner) {
      out_ += cat("const auto partners = partners_at<", partner->distance, ">(product);\n");
      scope.give(partner->load, cat("get(partners, l ^ ", partner->distance % vector, ")"));
    }
    for (const int id : early_loads_) scope.give(id, cat("get(inputs.v", id, scope.varies(id) ? ", l)" : ", 0)"));
    for (std::size_t i = 0; i < totals.size() && epilogue_->by_row; ++i) {
      const Instruction& total = head_->code[totals[i]];
      out_ += cat(register_type(total.type), " a", totals[i], " = ", identity_of(total), ";\n");
    }
    out_ += "if (inside) {\n";
    scope.write(sweep_.element_code, sweep_.element_stores, "", [&] {
      std::string text;
      for (const int id : totals) {
        Instruction total = head_->code[id];
        if (is_wide(id)) total = {total.opcode, DType::f32, head_->code[total.args[0]].args};
        text += scope.accumulation(total, cat(is_wide(id) ? "b" : "a", id, epilogue_->by_row ? "" : "[l]"));
      }
      return text;
    });
    out_ += "}\n";
    for (std::size_t i = 0; i < totals.size() && epilogue_->by_row; ++i) {
      const Instruction& total = head_->code[totals[i]];
      out_ += cat("store_row_total<", operation_of(total), ", ", memory_type(total.type), ">(a", totals[i],
                  ", tile, row, ", tail->given_partials(i), ");\n");
    }
    out_ += "};\n";
  }

  const Epilogue* epilogue_;
  const Region* head_;
  Stage sweep_;
  /// Those whose addresses need no other element, so that they can start before the product exists.
  std::vector<int> early_loads_;
  EpilogueNeeds needs_;
  std::string out_;
};

}  // namespace tsched::detail::cuda

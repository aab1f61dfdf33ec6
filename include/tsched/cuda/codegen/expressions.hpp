#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "tsched/plan/region.hpp"

namespace tsched::detail::cuda {

[[nodiscard]] inline const char* register_type(DType type) {
  if (is_real(type)) return type == DType::f64 ? "double" : "float";
  return is_logical(type) ? "bool" : type == DType::i64 ? "i64" : "int";
}

[[nodiscard]] inline const char* memory_type(DType type) {
  constexpr std::array names{"F32", "BF16", "FP16", "I64", "I32", "I16", "I8", "U8", "BOOL", "F64", "BIT"};
  return names[static_cast<std::size_t>(type)];
}

/// How a value differs between the V neighbouring elements that a thread has.
struct Spread {
  enum class Kind : std::uint8_t {
    uniform,  ///< not at all
    ramp,     ///< a multiple of V, plus the element's index from 0 to V - 1
    varying,
  };
  Kind kind = Kind::uniform;
  /// A known divisor of a uniform integer.
  std::int64_t multiple = 1;
};

/// The spread of each of the region's values. A load or a store whose offset is a ramp is one vector access.
[[nodiscard]] inline std::vector<Spread> spreads_of(const Region& region, int vector) {
  using Kind = Spread::Kind;
  const bool by_column = region.inner > 1;
  std::vector<Spread> spreads;
  const auto spread_of = [&](const Instruction& instruction) -> Spread {
    const auto [first, second, third] = instruction.args;
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::constant)
      return {Kind::uniform, instruction.immediate == INT64_MIN ? 1 : std::abs(instruction.immediate)};
    if (vector == 1) return {};
    if (is_reduction(opcode)) return {by_column ? Kind::varying : Kind::uniform};
    if (opcode == Opcode::variable) {
      if (is_real(instruction.type)) return {Kind::varying};
      return {instruction.immediate == (by_column ? Region::inner_variable : Region::row_variable) ? Kind::ramp
                                                                                                   : Kind::uniform};
    }
    const Spread a = spreads[first];
    const Spread b = second < 0 ? Spread{} : spreads[second];
    if (a.kind == Kind::uniform && b.kind == Kind::uniform && (third < 0 || spreads[third].kind == Kind::uniform)) {
      if (opcode == Opcode::multiply) return {Kind::uniform, (a.multiple % vector) * (b.multiple % vector)};
      return {Kind::uniform, opcode == Opcode::add ? std::gcd(a.multiple, b.multiple) : 1};
    }
    const auto steps = [&](const Spread& ramp, const Spread& other) {
      return ramp.kind == Kind::ramp && other.kind == Kind::uniform && other.multiple % vector == 0;
    };
    if (opcode == Opcode::add && (steps(a, b) || steps(b, a))) return {Kind::ramp};
    if (opcode == Opcode::remainder && steps(a, b)) return {Kind::ramp};
    if ((opcode == Opcode::divide || opcode == Opcode::less) && steps(a, b)) return {};
    return {Kind::varying};
  };
  for (const Instruction& instruction : region.code) spreads.push_back(spread_of(instruction));
  return spreads;
}

[[nodiscard]] inline std::string conversion(DType from, DType to, const std::string& x) {
  if (is_logical(to)) return cat(x, " != 0");
  if (to == DType::f64) return cat("(double)", x);
  if (is_real(to)) return cat(to == DType::bf16 ? "to_bf16" : to == DType::fp16 ? "to_fp16" : "", "((float)", x, ")");
  if (is_real(from)) {
    const auto bits = static_cast<unsigned>(to == DType::u8 ? 8 : bits_of(to) - 1);
    const std::string most = cat((std::uint64_t{1} << bits) - 1, "LL");
    return cat("saturate(", x, ", ", to == DType::u8 ? "0" : cat("-", most, " - 1"), ", ", most, ")");
  }
  return cat(to == DType::i16  ? "(short)"
             : to == DType::i8 ? "(signed char)"
             : to == DType::u8 ? "(unsigned char)"
                               : "",
             x);
}

/// CUDA C++ for an instruction that is neither a variable, a load nor a reduction, given its arguments' names.
[[nodiscard]] inline std::string expression(const Region& region, const Instruction& instruction,
                                            const std::array<std::string, 3>& args) {
  const auto& [a, b, c] = args;
  const bool real = is_real(instruction.type);
  const auto call = [&](const char* function) {
    return cat(function, "(", args[0], args[1].empty() ? "" : ", ", args[1], ")");
  };
  const bool is_f64 = instruction.type == DType::f64;
  const auto math = [&](const char* function) { return call(cat(function, is_f64 ? "" : "f").c_str()); };
  const auto infix = [&](const char* sign) { return cat(args[0], sign, args[1]); };
  // Unsigned arithmetic wraps, and divides by a constant in fewer instructions.
  const auto arithmetic = [&](const char* sign) {
    const char* cast = real ? "" : instruction.type == DType::i64 ? "(u64)" : "(unsigned)";
    return cat(cast, args[0], sign, cast, args[1]);
  };
  const auto pick = [&](const char* function) {
    return real ? call(function) : call(cat(function, "<", register_type(instruction.type), ">").c_str());
  };
  switch (instruction.opcode) {
    case Opcode::constant:
      return cat(is_f64 ? "__longlong_as_double((i64)"
                 : real ? "__uint_as_float("
                        : "(",
                 static_cast<std::uint64_t>(instruction.immediate), "ULL)");
    case Opcode::convert: return conversion(region.code[instruction.args[0]].type, instruction.type, a);
    case Opcode::negate: return cat("-", a);
    case Opcode::logical_not: return cat("!", a);
    case Opcode::abs: return math("fabs");
    case Opcode::floor: return math("floor");
    case Opcode::ceil: return math("ceil");
    case Opcode::trunc: return math("trunc");
    case Opcode::round: return math("rint");
    case Opcode::exp: return math("exp");
    case Opcode::exp2: return call(is_f64 ? "exp2" : "quick_exp2");
    case Opcode::expm1: return math("expm1");
    case Opcode::reciprocal: return is_f64 ? cat("1 / ", a) : call("quick_reciprocal");
    case Opcode::log: return math("log");
    case Opcode::log1p: return math("log1p");
    case Opcode::sqrt: return math("sqrt");
    case Opcode::rsqrt: return math("rsqrt");
    case Opcode::tanh: return math("tanh");
    case Opcode::erf: return math("erf");
    case Opcode::sin: return math("sin");
    case Opcode::cos: return math("cos");
    case Opcode::pow: return math("pow");
    case Opcode::uniform: return call("unit_interval");
    case Opcode::mix: return call("mix");
    case Opcode::min: return pick("smaller");
    case Opcode::max: return pick("larger");
    case Opcode::add: return arithmetic(" + ");
    case Opcode::subtract: return arithmetic(" - ");
    case Opcode::multiply: return arithmetic(" * ");
    case Opcode::divide: return arithmetic(" / ");
    case Opcode::remainder: return arithmetic(" % ");
    case Opcode::quotient: return pick("quotient");
    case Opcode::fmod: return real ? math("fmod") : pick("left_over");
    case Opcode::less: return infix(" < ");
    case Opcode::less_equal: return infix(" <= ");
    case Opcode::equal: return infix(" == ");
    case Opcode::logical_and: return infix(" & ");
    case Opcode::logical_or: return infix(" | ");
    case Opcode::fma: return cat(is_f64 ? "fma(" : "fmaf(", a, ", ", b, ", ", c, ")");
    case Opcode::select: return cat(a, " ? ", b, " : ", c);
    default: fail("scalar instruction ", static_cast<int>(instruction.opcode), " is no expression");
  }
}

[[nodiscard]] inline const char* operation_of(const Instruction& reduction) {
  return reduction.opcode == Opcode::reduce_sum ? "SUM" : reduction.opcode == Opcode::reduce_max ? "MAX" : "MIN";
}

[[nodiscard]] inline std::string identity_of(const Instruction& reduction) {
  if (reduction.opcode == Opcode::reduce_sum) return "0";
  const char* most = is_real(reduction.type)        ? "__uint_as_float(0x7f800000)"
                     : reduction.type == DType::i64 ? "0x7fffffffffffffffLL"
                                                    : "0x7fffffff";
  return reduction.opcode == Opcode::reduce_min ? most : cat("-", most, " - 1");
}

/// The code for these loads' offsets and guards.
[[nodiscard]] inline std::vector<int> addresses_of(const Region& region, const std::vector<int>& loads) {
  std::vector<int> roots;
  for (const int id : loads) {
    for (const int arg : region.code[id].args) {
      if (arg >= 0) roots.push_back(arg);
    }
  }
  return region.cone(roots);
}

/// Writes the code that a thread runs for its V elements, into one C++ scope. Value n is called tn.
class ScopeWriter {
 public:
  /// The generated scope must define `lane`, `live` (a mask: nothing is loaded if false), and `row` for element code.
  ScopeWriter(const Region& region, int vector, std::string& out)
      : region_(&region),
        vector_(vector),
        spreads_(spreads_of(region, vector)),
        names_(region.code.size()),
        out_(&out) {}

  [[nodiscard]] bool varies(int id) const { return spreads_[id].kind == Spread::Kind::varying; }
  [[nodiscard]] bool knows(int id) const { return !names_[id].empty(); }

  [[nodiscard]] bool is_vector_load(int id) const {
    const auto [offset, guard, unused] = region_->code[id].args;
    return region_->code[id].opcode == Opcode::load && (vector_ == 1 || spreads_[offset].kind == Spread::Kind::ramp) &&
           (guard < 0 || !varies(guard));
  }

  /// Whether one access loads the value for all V elements: they are contiguous, or all at the same address.
  [[nodiscard]] bool is_single_load(int id) const {
    return is_vector_load(id) || (region_->code[id].opcode == Opcode::load && !varies(id));
  }

  /// Binds a value to an existing expression, which may use `l`, the element's index from 0 to V - 1.
  void give(int id, std::string name) { names_[id] = std::move(name); }

  /// The value's expression, for use inside a loop over `l`.
  [[nodiscard]] std::string name(int id) const {
    return spreads_[id].kind == Spread::Kind::ramp ? cat("(", names_[id], " + l)") : names_[id];
  }

  [[nodiscard]] std::string pack_type(int id) const {
    return cat("Pack<", slot_type(id), ", ", varies(id) ? vector_ : 1, ">");
  }

  [[nodiscard]] std::string vector_load(int id, const std::string& only_if) const {
    return load(id, varies(id) ? vector_ : 1, only_if, false);
  }

  /// Loads element `l` alone, inside a loop over `l`.
  [[nodiscard]] std::string element_load(int id) const { return cat("get(", load(id, 1, "live", true), ", 0)"); }

  /// Starts to copy what a vector load would give to the address `to`.
  [[nodiscard]] std::string vector_copy(int id, const std::string& to) const {
    const auto [offset, guard, unused] = region_->code[id].args;
    return cat("copy<", slot_type(id), ", ", vector_, ">(", to, ", p", region_->code[id].immediate, ", ",
               names_[offset], ", ", guard < 0 ? "true" : names_[guard], ");\n");
  }

  [[nodiscard]] std::string prefetch(int id) const {
    const Instruction& instruction = region_->code[id];
    return cat("prefetch<", slot_type(id), ">(p", instruction.immediate, ", ", names_[instruction.args[0]], ");\n");
  }

  /// Writes the uniform values and the ramps among `ids`, unless they already have a name.
  void write_uniform(const std::vector<int>& ids) {
    for (const int id : ids) {
      if (!knows(id) && !varies(id)) define(id, false);
    }
  }

  /// Opens a loop over `l`, and writes the varying values in it. The caller must close it.
  void open_varying(const std::vector<int>& ids) {
    for (const int id : ids) {
      if (knows(id) || !is_vector_load(id)) continue;
      *out_ += cat("const auto v", id, " = ", vector_load(id, "live"), ";\n");
      give(id, cat("get(v", id, ", l)"));
    }
    *out_ += cat("EACH(l, ", vector_, ") {\n");
    for (const int id : ids) {
      if (!knows(id)) define(id, true);
    }
  }

  /// Computes these values into registers, for all the code that follows in the scope.
  void hoist(std::vector<int> values) {
    const std::vector<int> ids = region_->cone(values);
    write_uniform(ids);
    std::erase_if(values, [&](int id) { return !varies(id); });
    for (const int id : values) *out_ += cat(register_type(region_->code[id].type), " i", id, "[", vector_, "];\n");
    ScopeWriter loop = *this;
    loop.open_varying(ids);
    for (const int id : values) *out_ += cat("i", id, "[l] = ", loop.name(id), ";\n");
    *out_ += "}\n";
    for (const int id : values) give(id, cat("i", id, "[l]"));
  }

  /// The statement that folds a reduction's term into `total`.
  [[nodiscard]] std::string accumulation(const Instruction& reduction, const std::string& total) const {
    const Instruction& term = region_->code[reduction.args[0]];
    if (reduction.opcode == Opcode::reduce_sum && term.opcode == Opcode::multiply && term.type == DType::f32 &&
        knows(term.args[0]) && knows(term.args[1])) {
      return cat(total, " = fmaf(", name(term.args[0]), ", ", name(term.args[1]), ", ", total, ");\n");
    }
    return cat(total, " = fold<", operation_of(reduction), ", ", register_type(reduction.type), ">(", total, ", ",
               name(reduction.args[0]), ");\n");
  }

  /// Writes the values and then the stores. `also` gives more statements for the loop over `l`.
  template <std::invocable Also>
  void write(const std::vector<int>& ids, const std::vector<Region::Store>& stores, const std::string& stores_if,
             Also also) {
    write_uniform(ids);
    for (const Region::Store& store : stores)
      *out_ +=
          cat(register_type(region_->code[store.value].type), " out", &store - stores.data(), "[", vector_, "];\n");
    open_varying(ids);
    std::string vector_stores;
    for (const Region::Store& store : stores) {
      const DType type = region_->slots[store.slot].dtype;
      const Instruction& value = region_->code[store.value];
      // Packing a 16-bit real rounds it, so it need not be rounded before.
      const bool rounds = value.opcode == Opcode::convert && is_real(type) &&
                          is_real(region_->code[value.args[0]].type) && knows(value.args[0]);
      *out_ += cat("out", &store - stores.data(), "[l] = ", name(rounds ? value.args[0] : store.value), ";\n");
      const std::string call = cat(stores_if, store.guard < 0 ? "" : cat("if (", names_[store.guard], ") "), "store<",
                                   memory_type(type), ", ");
      if (spreads_[store.offset].kind == Spread::Kind::ramp) {
        vector_stores +=
            cat(call, vector_, ">(p", store.slot, ", ", names_[store.offset], ", out", &store - stores.data(), ");\n");
      } else {
        *out_ += cat(call, "1>(p", store.slot, ", ", name(store.offset), ", out", &store - stores.data(), " + l);\n");
      }
    }
    *out_ += also() + "}\n" + vector_stores;
  }

 private:
  [[nodiscard]] const char* slot_type(int id) const {
    return memory_type(region_->slots[region_->code[id].immediate].dtype);
  }

  [[nodiscard]] std::string load(int id, int count, const std::string& only_if, bool in_loop) const {
    const Instruction& instruction = region_->code[id];
    const auto [offset, guard, unused] = instruction.args;
    return cat("load<", slot_type(id), ", ", count, ">(p", instruction.immediate, ", ",
               in_loop ? name(offset) : names_[offset], ", ", only_if, guard < 0 ? "" : cat(" && ", names_[guard]),
               ")");
  }

  /// Writes `ramp + l == x` as `l == x - ramp`, which takes one subtraction for all V elements.
  void isolate_place(const Instruction& comparison, std::array<std::string, 3>& args) const {
    for (const int side : {0, 1}) {
      const int ramp = comparison.args[side];
      const int other = comparison.args[1 - side];
      if (spreads_[ramp].kind != Spread::Kind::ramp || spreads_[other].kind != Spread::Kind::uniform) continue;
      const Instruction difference{Opcode::subtract, region_->code[ramp].type};
      args = {"l", cat("(", expression(*region_, difference, {names_[other], names_[ramp]}), ")")};
    }
  }

  void define(int id, bool in_loop) {
    const Instruction& instruction = region_->code[id];
    std::string text;
    if (instruction.opcode == Opcode::variable) {
      text = instruction.immediate == Region::row_variable     ? "row"
             : instruction.immediate == Region::outer_variable ? cat("lane / ", region_->inner)
             : region_->outer == 1                             ? "lane"
                                                               : cat("lane % ", region_->inner);
    } else if (instruction.opcode == Opcode::load) {
      text = cat("get(", load(id, 1, "live", in_loop), ", 0)");
    } else {
      std::array<std::string, 3> args;
      for (std::size_t i = 0; i < args.size() && instruction.args[i] >= 0; ++i) {
        args[i] = in_loop ? name(instruction.args[i]) : names_[instruction.args[i]];
      }
      if (instruction.opcode == Opcode::equal && in_loop) isolate_place(instruction, args);
      text = expression(*region_, instruction, args);
    }
    give(id, cat("t", id));
    *out_ += cat("const ", register_type(instruction.type), " t", id, " = ", text, ";\n");
  }

  const Region* region_;
  int vector_;
  std::vector<Spread> spreads_;
  std::vector<std::string> names_;
  std::string* out_;
};

}  // namespace tsched::detail::cuda

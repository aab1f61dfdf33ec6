#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tsched/io/environment.hpp"
#include "tsched/runtime/plan_cache.hpp"

namespace tsched::detail {

/// One call's traffic with the caller's memory: what is used where it lies, and what is copied before and after.
class Exchange {
 public:
  Exchange(PlanCache& cache, bool strict) : cache_(&cache), strict_(strict) {}

  /// `given` has, for each port, the caller's memory or null. They suit the current plan. `commit` is called
  /// once the call can no longer be refused.
  template <std::invocable Commit>
  void run(Half half, const std::vector<const Binding*>& given, Commit commit) {
    half_ = half;
    given_ = &given;
    addresses_.assign(uses().size(), nullptr);
    reasons_.assign(uses().size(), nullptr);
    for (std::size_t i = 0; i < uses().size(); ++i) place(i);
    for (std::size_t i = 0; i < uses().size(); ++i) check_aliases(i);

    std::shared_ptr<Executable> recording;
    if (queue().is_recording()) {
      check_state_aliases();
      recording = cache_->instantiate(half, key());
    }
    Executable& executable = recording ? *recording : captured();
    commit();
    count_fallbacks();
    copy_in();
    if (recording) {
      cache_->share_with_capture(recording, cache_->current().planned.backend);
      executable.run();
    } else {
      cache_->current().timers[half].run(executable);
    }
    copy_out();
  }

 private:
  [[nodiscard]] Queue& queue() const { return cache_->queue(); }
  [[nodiscard]] const std::vector<PortUse>& uses() const { return cache_->current().uses; }
  [[nodiscard]] Port& port(std::size_t use) const { return cache_->ports()[uses()[use].port]; }
  [[nodiscard]] const Binding* binding(std::size_t use) const { return (*given_)[uses()[use].port]; }
  [[nodiscard]] static std::byte* start(const Binding& given) { return const_cast<std::byte*>(given.bytes.data()); }
  [[nodiscard]] bool is_direct(std::size_t use) const {
    return binding(use) != nullptr && addresses_[use] == start(*binding(use));
  }

  void fall_back(std::size_t use, const char* reason) {
    if (strict_) fail(port(use).title(), " would be copied: ", reason);
    addresses_[use] = port(use).own.memory.get();
    reasons_[use] = reason;
  }

  void place(std::size_t i) {
    const PortUse& use = uses()[i];
    const Binding* given = binding(i);
    addresses_[i] = port(i).own.memory.get();
    if (given == nullptr) return;
    const bool on_device = given->kind != Binding::Kind::host && is_on_device(port(i), start(*given));
    if (!on_device && queue().is_recording()) fail(port(i).title(), " is in host memory, which a capture cannot copy");
    if (given->kind != Binding::Kind::borrowed) return;
    if (!on_device) return fall_back(i, "it is in host memory");
    if (reinterpret_cast<std::uintptr_t>(start(*given)) % buffer_alignment != 0)
      return fall_back(i, "it is not aligned to 256 bytes");
    // The caller may change its memory before backward, so what backward reads is never left only there.
    if (half_ == Half::backward || !use.touched_in.backward) addresses_[i] = start(*given);
  }

  [[nodiscard]] bool is_on_device(Port& bound, const std::byte* pointer) const {
    try {
      if (pointer == nullptr) fail("it is a null pointer");
      if (pointer != bound.vetted && !queue().holds(pointer)) return false;
    } catch (const Error& error) {
      fail(bound.title(), " at ", bound.site, ": ", error.what());
    }
    bound.vetted = pointer;
    return true;
  }

  /// An input that overlaps memory which the program writes is copied first. Two written tensors may not overlap.
  void check_aliases(std::size_t writer) {
    if (!uses()[writer].written) return;
    const auto overlaps = [&](const std::byte* written, std::size_t other, const std::byte* first) {
      return std::less{}(first, written + uses()[writer].bytes) && std::less{}(written, first + uses()[other].bytes);
    };
    // The caller may hand an output back from where it lies in the program.
    for (std::size_t other = 0; other < uses().size() && !is_direct(writer); ++other) {
      if (is_direct(other) && other != writer && overlaps(addresses_[writer], other, addresses_[other]))
        fall_back(other, "it overlaps memory that the program writes");
    }
    if (binding(writer) == nullptr) return;
    for (std::size_t other = 0; other < uses().size(); ++other) {
      if (other == writer || binding(other) == nullptr) continue;
      if (!overlaps(start(*binding(writer)), other, start(*binding(other)))) continue;
      if (uses()[other].written)
        fail(port(writer).title(), " and ", port(other).title(), " overlap, and both are written");
      if (is_direct(other) && is_direct(writer)) fall_back(other, "it overlaps memory that the program writes");
    }
  }

  /// Borrowed memory may also be state that the caller owns. Addresses that have a capture have passed this.
  void check_state_aliases() {
    for (std::size_t i = 0; i < uses().size(); ++i) {
      const auto overlaps = [&](const StateEntry* state) {
        return std::less{}(addresses_[i], state->address + state->held.bytes()) &&
               std::less{}(state->address, addresses_[i] + uses()[i].bytes);
      };
      if (is_direct(i) && std::ranges::any_of(cache_->current().assigned[half_], overlaps))
        fall_back(i, "it overlaps memory that the program writes");
    }
  }

  /// The key of the capture for this call: the addresses that its half touches.
  const Captures::Addresses& key() {
    key_ = addresses_;
    for (std::size_t i = 0; i < key_.size(); ++i) {
      if (!uses()[i].touched_in[half_]) key_[i] = nullptr;
    }
    return key_;
  }

  Executable& captured() {
    Captures& captures = cache_->current().captures[half_];
    Executable* found = captures.find(key());
    if (found != nullptr) return *found;
    check_state_aliases();
    found = captures.find_stand_in(key());
    if (found == nullptr && !strict_ && !captures.is_worth_adding(key_)) {
      for (std::size_t i = 0; i < uses().size(); ++i) {
        if (is_direct(i)) fall_back(i, "its address keeps changing");
      }
      found = captures.find_stand_in(key());
    }
    if (found != nullptr) return *found;
    if (captures.is_full()) queue().wait();
    return *captures.add(key_, cache_->instantiate(half_, key_));
  }

  void count_fallbacks() const {
    Variant& variant = cache_->current();
    std::vector<Report::Fallback>& known = variant.planned.report.fallbacks;
    for (std::size_t i = 0; i < variant.planned.fallback_halves.size(); ++i)
      known[i].count += variant.planned.fallback_halves[i] == half_ ? 1 : 0;
    for (std::size_t i = 0; i < reasons_.size(); ++i) {
      if (reasons_[i] == nullptr) continue;
      const Report::Fallback fresh{port(i).is_input() ? cat(port(i).title(), " at ", port(i).site) : port(i).title(),
                                   cat("it is copied, since ", reasons_[i])};
      auto found = std::ranges::find_if(known, [&](const Report::Fallback& old) {
        return old.subject == fresh.subject && old.reason == fresh.reason;
      });
      if (found == known.end()) {
        log_line("fallbacks", fresh.subject, ": ", fresh.reason);
        found = known.insert(found, fresh);
      }
      ++found->count;
    }
  }

  /// Also true of a binding that claims to be on the device, and is not.
  [[nodiscard]] bool is_in_host_memory(std::size_t use) const {
    return binding(use)->kind == Binding::Kind::host || port(use).vetted != start(*binding(use));
  }

  void copy_in() {
    uploads_.clear();
    for (std::size_t i = 0; i < uses().size(); ++i) {
      const PortUse& use = uses()[i];
      const Binding* given = binding(i);
      if (port(i).is_input() ? given == nullptr : use.half != half_) continue;
      port(i).value = addresses_[i];
      port(i).shape = use.type.shape;
      if (!port(i).is_input()) continue;
      port(i).loan = given->kind == Binding::Kind::borrowed ? std::optional(*given) : std::nullopt;
      if (is_direct(i)) continue;
      if (is_in_host_memory(i)) {
        uploads_.push_back(
            {addresses_[i], given->bytes, use.is_staged ? addresses_[i] + port(i).own.capacity / 2 : nullptr});
      } else {
        queue().copy(addresses_[i], start(*given), use.bytes);
      }
    }
    if (!uploads_.empty()) queue().upload_together(uploads_);
  }

  void copy_out() const {
    bool has_waited = false;
    for (std::size_t i = 0; i < uses().size(); ++i) {
      if (binding(i) == nullptr || !uses()[i].written || is_direct(i)) continue;
      if (is_in_host_memory(i)) {
        queue().download({start(*binding(i)), binding(i)->bytes.size()}, addresses_[i]);
        has_waited = true;
      } else {
        queue().copy(start(*binding(i)), addresses_[i], uses()[i].bytes);
      }
    }
    if (has_waited) store_of(cache_->state()).report_faults();
  }

  PlanCache* cache_;
  bool strict_;
  // Of the call under way. They are members so that a call allocates nothing.
  Half half_ = Half::forward;
  const std::vector<const Binding*>* given_ = nullptr;
  Captures::Addresses addresses_;
  Captures::Addresses key_;
  std::vector<const char*> reasons_;
  std::vector<Upload> uploads_;
};

}  // namespace tsched::detail

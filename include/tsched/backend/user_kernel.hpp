#pragma once

#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/graph/rebuild.hpp"

namespace tsched::detail {

/// What every backend does around a user's launch.
class UserKernel {
 public:
  explicit UserKernel(const Kernel& kernel)
      : op_(*kernel.op), traits_(op_.traits()), types_(kernel.signature()), operands_(kernel.operands) {}

  [[nodiscard]] const Op& op() const { return op_; }
  [[nodiscard]] const Signature& types() const { return types_; }

  /// Its costs, before it has been timed.
  [[nodiscard]] KernelChoice estimate(const Kernel& kernel) const {
    KernelChoice choice = Roofline{}.estimate(kernel);
    choice.method = op_.runs_on_cuda() ? "the op's launch" : "the op's host function";
    if (traits_.microseconds > 0) choice.microseconds = traits_.microseconds;
    choice.share = traits_.share.value_or(choice.share);
    choice.workspace = on_behalf_of(kernel.origin, [&] { return op_.workspace(types_); });
    if (choice.workspace < 0) fail(kernel.origin, ": its workspace is ", choice.workspace, " bytes");
    return choice;
  }

  /// The inputs' addresses, and then the results'.
  [[nodiscard]] std::vector<std::byte*> addresses(const Arguments& arguments) const {
    std::vector<std::byte*> result;
    for (const KernelOperand& operand : operands_) result.push_back(arguments.buffers[operand.argument]);
    return result;
  }

  /// An input to update that the plan could not leave in place is first copied to its result.
  template <std::invocable<std::byte*, const std::byte*, std::size_t> Copy>
  [[nodiscard]] Launch prepare(const std::vector<std::byte*>& at, std::byte* workspace, Copy copy) const {
    for (std::size_t input = types_.inputs.size(), result = at.size(); input-- > 0;) {
      if (traits_.updates.contains(input) && at[--result] != at[input])
        copy(at[result], at[input], types_.inputs[input].bytes());
    }
    return Internal::make<Launch>(types_, traits_.updates, at, workspace);
  }

 private:
  Op op_;
  Traits traits_;
  Signature types_;
  std::vector<KernelOperand> operands_;
};

/// Runs a step, and says which one an error is about.
template <std::invocable Action>
void as_step(const Kernel& kernel, Action&& action) {
  try {
    action();
  } catch (const NotCapturable& error) {
    throw NotCapturable(cat(kernel.describe(), ": ", error.what()));
  } catch (const std::exception& error) {
    fail(kernel.describe(), ": ", error.what());
  }
}

}  // namespace tsched::detail

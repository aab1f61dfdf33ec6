#pragma once

#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/backend/control_kernel.hpp"
#include "tsched/backend/user_kernel.hpp"
#include "tsched/host/indexing.hpp"
#include "tsched/host/interpreter.hpp"
#include "tsched/host/library.hpp"

namespace tsched::detail::host {

/// One kernel, ready to run on any addresses.
class HostKernel {
 public:
  explicit HostKernel(const Kernel& kernel) : kernel_(&kernel) {
    for (const Region& region : kernel.regions) regions_.emplace_back(region);
    for (const std::shared_ptr<Plan>& body : kernel.bodies) {
      std::vector<HostKernel>& steps = bodies_.emplace_back();
      for (const algo::Step& step : body->schedule.steps) steps.emplace_back(body->kernels[step.task]);
    }
    if (kernel.is_users()) {
      user_.emplace(kernel);
    } else if (kernel.op && is_indexing_kernel(*kernel.op)) {
      is_indexing_ = true;
    } else if (kernel.op && bodies_.empty()) {
      call_.emplace(kernel);
    }
  }

  void run(const Arguments& arguments) {
    as_step(*kernel_, [&] {
      if (call_ && !regions_.empty()) return run_with_epilogue(arguments);
      if (call_) call_->run(arguments);
      if (is_indexing_) IndexingCall(kernel_->operands, arguments).run(*kernel_->op);
      for (Interpreter& region : regions_) region.run(arguments);
      if (!bodies_.empty()) ControlKernel(*kernel_).drive(arguments, Nested{&bodies_});
      if (!user_) return;
      const std::vector<std::byte*> at = user_->addresses(arguments);
      const InHostOp inside;
      user_->op().launch(Internal::make<HostLaunch>(user_->prepare(at, arguments.workspace, &Nested::copy)));
    });
  }

 private:
  /// A product that is not kept lies at the start of the workspace.
  void run_with_epilogue(Arguments arguments) {
    arguments.buffers.push_back(arguments.workspace);
    arguments.workspace += kernel_->scratch_bytes();
    call_->run(arguments);
    regions_[0].run(arguments);
  }

  struct InHostOp {
    bool before = std::exchange(is_in_host_op, true);
    ~InHostOp() { is_in_host_op = before; }
  };

  struct Nested {
    std::vector<std::vector<HostKernel>>* bodies;

    static void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
    static void fetch(void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); }

    void run(std::size_t body, const std::vector<Arguments>& arguments) const {
      for (std::size_t i = 0; i < arguments.size(); ++i) (*bodies)[body][i].run(arguments[i]);
    }
  };

  const Kernel* kernel_;
  std::vector<Interpreter> regions_;
  std::optional<LibraryCall> call_;
  bool is_indexing_ = false;
  std::optional<UserKernel> user_;
  std::vector<std::vector<HostKernel>> bodies_;
};

}  // namespace tsched::detail::host

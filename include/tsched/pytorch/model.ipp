#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "tsched/pytorch/archive.hpp"
#include "tsched/pytorch/model.hpp"
#include "tsched/pytorch/model_call.hpp"

namespace tsched {
namespace pytorch {

TSCHED_API Value Results::operator[](std::size_t position) const {
  if (position >= size()) detail::fail("the model has no result ", position, ": it gives ", size());
  if (!values_[position]) detail::fail("the model's result ", position, " is no tensor");
  return values_[position];
}

TSCHED_API Value Results::operator[](std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end())
    detail::fail("the model has no result '", name, "': it gives ", detail::legible(detail::join(names_)));
  return (*this)[found - names_.begin()];
}

TSCHED_API const std::vector<Input>& Model::inputs() const { return loaded_->inputs; }

TSCHED_API Results Model::call(const std::vector<Argument>& arguments, Site site) const try {
  Results results;
  results.values_ = detail::pt2::ModelCall(*loaded_, detail::pt2::match_arguments(*loaded_, arguments), site).run();
  for (const detail::pt2::Result& each : loaded_->program->results) results.names_.push_back(each.name);
  return results;
} catch (const Error& error) {
  detail::fail("the model called at ", site, ": ", error.what());
}

TSCHED_API Value Model::operator()(const std::vector<Argument>& arguments, Site site) const {
  if (const std::size_t count = loaded_->program->results.size(); count != 1)
    detail::fail("the model called at ", site, " has ", count, " results. Get them with Model::call");
  return call(arguments, site)[0];
}

}  // namespace pytorch

namespace detail::pt2 {

TSCHED_API pytorch::Model load_archive(const std::string& path, const std::function<Files(const std::string&)>& open,
                                       const pytorch::Options& options) try {
  return with_memory_to("load the model", [&] {
    require_zip(path);
    const auto archive = std::make_shared<Archive>(path, open(path));
    const StoredTensors tensors = archive->tensors();
    return Internal::make<pytorch::Model>(std::make_shared<const LoadedModel>(archive->program(), tensors, options));
  });
} catch (const Error& error) {
  fail(path, ": ", error.what());
}

}  // namespace detail::pt2
}  // namespace tsched

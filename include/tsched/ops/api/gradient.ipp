#pragma once

#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/gradient.hpp"

namespace tsched {
namespace detail {

TSCHED_API OpenRegion::OpenRegion(Graph& graph) : data_(&data_of(graph)) {
  data_->region_parents.push_back(data_->open_region);
  data_->open_region = static_cast<int>(data_->region_parents.size()) - 1;
}

TSCHED_API OpenRegion::~OpenRegion() { data_->open_region = data_->region_parents[data_->open_region]; }

}  // namespace detail

TSCHED_API Value gradient(Value loss, Value x, Site site) {
  const Value scalar = detail::require_real("gradient", loss, site);
  if (scalar.rank() != 0) detail::reject("gradient", scalar, site, "the loss is ", scalar.type(), ", not a scalar");
  const Value by = detail::require_real("gradient", x, site);
  const detail::GraphData& data = detail::data_of(by.graph());
  if (data.overwritten.contains(data.base_of(by.id())))
    detail::reject("gradient", by, site, "the tensor has been overwritten; take its gradient before that");
  return detail::emit(detail::Gradient{}, {scalar, by}, by.type(), site);
}

TSCHED_API Value outside_loss(Value y, Value dy, Site site) {
  const auto* input = detail::producer_of(dy).op.as<detail::ReadInput>();
  if (input == nullptr) detail::reject("outside_loss", dy, site, "the gradient must be an input of the graph");
  if (detail::require_real("outside_loss", y, site).type() != dy.type())
    detail::reject("outside_loss", y, site, "the gradient of ", y.type(), " cannot be ", dy.type());
  const detail::ReadInput late{input->key, true};
  const Value loss = detail::emit(detail::OutsideLoss{}, {y, dy}, {DType::f32}, site);
  detail::GraphData& data = detail::data_of(dy.graph());
  data.nodes[data.entries[dy.id()].node].op = late;
  return loss;
}

TSCHED_API Value stop_gradient(Value x, Site site) { return detail::map(detail::StopGradient{}, x, site); }

TSCHED_API Value tag(Value x, Policy policy, Site site) {
  detail::GraphData& data = detail::data_of(x.graph());
  const detail::Node& base = data.producer(data.base_of(x.id()));
  if (base.is_source() && policy == Policy::must_recompute) {
    detail::reject("tag", x, site, base.origin, " is given, and cannot be recomputed");
  }
  data.tag(x.id(), {.site = site, .op = detail::lasting(data.producer(x.id()).op.name()), .policy = policy});
  return x;
}

}  // namespace tsched

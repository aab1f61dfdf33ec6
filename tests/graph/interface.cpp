// What a release promises, where a change would break users' code and no other test.

#include <type_traits>

#include "support/testing.hpp"
#include "tsched/algo.hpp"

namespace interface_tests {

using namespace testing;

// Users are given these, and cannot make them from parts.
static_assert(!std::is_constructible_v<ts::Input<float, Shape<>>, Value, std::string>);
static_assert(!std::is_constructible_v<ts::Output<float, Shape<>>, Value, std::string>);
static_assert(!std::is_constructible_v<ts::Variable<float, Shape<>>, Value, std::string>);
static_assert(!std::is_constructible_v<ts::Program, std::shared_ptr<ts::detail::Runtime>>);
static_assert(!std::is_constructible_v<ts::Run, std::weak_ptr<ts::detail::Runtime>, std::uint64_t>);
static_assert(!std::is_constructible_v<ts::HostLaunch, ts::Launch>);

template <class Options>
concept TakesBias = requires { Options{.bias = true}; };
static_assert(TakesBias<ts::nn::Conv2dOptions> && !TakesBias<ts::Conv2dOptions>);

// Designated initializers must follow a struct's order, so these fail to compile if a field moves or goes.
// clang-format off
using FieldOrders = std::tuple<
    decltype(ts::Options{.sizes{}, .memory_budget{}, .preset{}, .streams{}, .capture{}, .scheme{}, .strict{},
                         .deterministic{}, .effort{}, .fuse{}, .reuse_memory{}, .device{}, .state{}, .seed{},
                         .rewrites{}, .decompositions{}, .library_fusions{}, .passes{}, .partitioner{},
                         .cached_plans{}, .sharding{}, .offload{}, .frozen_dtype{}, .averaged{}, .weight_copies{},
                         .share_arena{},
                         .stage_inputs{}}),
    decltype(ts::Sharding{.ranks{}, .stage{}, .bucket_bytes{}, .link{}}),
    decltype(ts::Offload{.optimizer{}, .parameters{}, .activations{}, .link{}}),
    decltype(ts::Link{.latency_microseconds{}, .bytes_per_microsecond{}}),
    decltype(ts::Preset{.streams{}, .capture{}, .scheme{}, .passes{}}),
    decltype(ts::Pass{.name{}, .on{}, .run{}, .needs{}, .excludes{}, .measures{}}),
    decltype(ts::Traits{.updates{}, .frees{}, .keeps_inputs{}, .keeps_results{}, .host_results{}, .side_effect{},
                        .channel{}, .capturable{}, .warm_up{}, .workspace{}, .microseconds{}, .share{}, .priority{}}),
    decltype(ts::VariableOptions{.initial{}, .file_axes{}, .persistent{}, .aliases{}}),
    decltype(ts::TrainingOptions{.accumulate{}, .clip_norm{}, .schedule{}, .frozen{}, .loss_scaling{}, .name{},
                                 .only{}, .groups{}, .ema_decay{}}),
    decltype(ts::ParameterGroup{.match{}, .rate{}, .weight_decay{}}),
    decltype(ts::LoadOptions{.skip{}, .partial{}, .averaged{}}),
    decltype(ts::SaveOptions{.trained_only{}, .averaged{}}),
    decltype(ts::LossScaling{.initial{}, .growth_interval{}}),
    decltype(ts::Sgd{.rate{}, .momentum{}, .weight_decay{}, .nesterov{}}),
    decltype(ts::AdamW{.rate{}, .beta1{}, .beta2{}, .epsilon{}, .weight_decay{}}),
    decltype(ts::nn::Conv1dOptions{.stride{}, .padding{}, .dilation{}, .groups{}, .bias{}}),
    decltype(ts::nn::ConvTranspose1dOptions{.stride{}, .padding{}, .output_padding{}, .dilation{}, .groups{}, .bias{}}),
    decltype(ts::PoolOptions{.stride{1}, .padding{0}, .ceil{}}),
    decltype(ts::BatchNormOptions{.momentum{}, .epsilon{}, .mode{}}),
    decltype(ts::AttentionOptions{.causal{}, .dropout{}, .scale{}, .mask{}, .bias{}, .key_lengths{}, .window{}, .offset{}}),
    decltype(ts::CrossEntropyOptions{.ignore_index{}, .weight{}, .label_smoothing{}}),
    decltype(ts::BinaryCrossEntropyOptions{.weight{}, .pos_weight{}}),
    decltype(ts::nn::EmbeddingOptions{.initial{}, .padding_index{}}),
    decltype(ts::ScanOptions{.reverse{}, .unroll{}, .keep_every{}}),
    decltype(ts::algo::Task{.name{}, .cost{}, .share{}, .workspace{}, .reads{}, .writes{}, .after{}, .in_place{},
                            .rerun{}, .spare{}}),
    decltype(ts::algo::Buffer{.bytes{}, .external{}, .replaces{}}),
    decltype(ts::algo::ScheduleOptions{.streams{}, .budget{}, .alignment{}, .effort{}, .max_growth{}, .growth_price{},
                                       .other_bytes{}}),
    decltype(ts::algo::PackOptions{.alignment{}, .effort{}, .enough{}})>;
// clang-format on

TEST_CASE("a pass reads a convolution's options, and what each op is") {
  ts::Graph g;
  const auto x = g.input<float, Shape<1, 8, 8, 4>>("x");
  g.output(relu(ts::nn::conv2d<6, ts::Pair{3, 5}, ts::nn::Conv2dOptions{.stride = 2, .groups = 2}>("c", x)));

  const std::vector<ts::NodeView> all = ts::nodes(g);
  const ts::OpView& activation = all.at(all.size() - 2).op;
  CHECK(activation.name() == "relu");
  CHECK((activation.is_pointwise() && activation.has_formula() && !activation.is_view() && !activation.has_launch()));
  CHECK(activation.as<ts::op::Conv2d>() == nullptr);

  const auto* conv = all.at(all.size() - 3).op.as<ts::op::Conv2d>();
  REQUIRE(conv != nullptr);
  const ts::Conv2dOptions options = conv->options();
  CHECK((options.stride == 2 && options.padding == ts::Pair{1, 2} && options.dilation == 1 && options.groups == 2));
}

}  // namespace interface_tests

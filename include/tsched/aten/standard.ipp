#pragma once

#include "tsched/aten/entries/activations.hpp"
#include "tsched/aten/entries/convolutions.hpp"
#include "tsched/aten/entries/creation.hpp"
#include "tsched/aten/entries/distances.hpp"
#include "tsched/aten/entries/elements.hpp"
#include "tsched/aten/entries/functions.hpp"
#include "tsched/aten/entries/indexing.hpp"
#include "tsched/aten/entries/interpolation.hpp"
#include "tsched/aten/entries/losses.hpp"
#include "tsched/aten/entries/norms.hpp"
#include "tsched/aten/entries/ordering.hpp"
#include "tsched/aten/entries/pools.hpp"
#include "tsched/aten/entries/products.hpp"
#include "tsched/aten/entries/random.hpp"
#include "tsched/aten/entries/rearranging.hpp"
#include "tsched/aten/entries/recurrent.hpp"
#include "tsched/aten/entries/reductions.hpp"
#include "tsched/aten/entries/sampling.hpp"
#include "tsched/aten/entries/scatters.hpp"
#include "tsched/aten/entries/views.hpp"
#include "tsched/aten/table.hpp"

namespace tsched::aten {

TSCHED_API const Table& standard_table() {
  static const Table standard = [] {
    using namespace detail::entries;
    Table table;
    for (const auto family :
         {add_arithmetic,    add_functions, add_logic,      add_activations, add_creation,     add_views,
          add_rearranging,   add_indexing,  add_reductions, add_products,    add_convolutions, add_pools,
          add_interpolation, add_norms,     add_recurrent,  add_losses,      add_random,       add_scatters,
          add_ordering,      add_sampling,  add_distances})
      family(table);
    return table;
  }();
  return standard;
}

}  // namespace tsched::aten

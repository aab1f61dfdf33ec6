#pragma once

#include "tsched/lower/bundle.ipp"
#include "tsched/lower/fuse_products.ipp"
#include "tsched/lower/lower.ipp"
#include "tsched/lower/make_jobs.ipp"
#include "tsched/lower/order_jobs.ipp"
#include "tsched/lower/update_slices.ipp"

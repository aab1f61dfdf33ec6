#pragma once

#include "tsched/report/describe_buffers.ipp"
#include "tsched/report/describe_saved.ipp"
#include "tsched/report/dot.ipp"
#include "tsched/report/html.ipp"
#include "tsched/report/summarize.ipp"
#include "tsched/report/text.ipp"
#include "tsched/report/trace.ipp"

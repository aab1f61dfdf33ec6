#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <ostream>

namespace {

/// Lists the test cases for cmake/DoctestCases.cmake. Unlike doctest's own lists, it says which are skipped.
class CTestList : public doctest::ConsoleReporter {
 public:
  using ConsoleReporter::ConsoleReporter;

  void report_query(const doctest::QueryData& query) override {
    for (unsigned i = 0; i < query.num_data; ++i) {
      const doctest::TestCaseData& test = *query.data[i];
      s << "doctest_case(" << i + 1 << (test.m_skip ? " TRUE" : " FALSE") << " [==[" << test.m_test_suite
        << (*test.m_test_suite != '\0' ? "/" : "") << test.m_name << "]==])\n";
    }
  }
};

}  // namespace

REGISTER_REPORTER("ctest", 0, CTestList);

// Multi-rank suites on GoogleTest. Link meshfuse::testing, which has the main.
//
// Under mpirun or srun each process is a rank; otherwise --ranks=N starts threads. The suite also
// takes --device=NAME, --transport=NAME and --timeout=SECONDS. Only rank 0 prints, and a test that
// fails on any rank fails on all.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "meshfuse/meshfuse.h"

namespace meshfuse::testing {

/// What the suite was started with, for a test that needs a world of its own.
const WorldOptions& suite_options();

/// Runs `body` on every rank. A rank that throws, or leaves by ASSERT, ends the others' waits.
void on_every_rank(const std::function<void(const World&)>& body);

/// Lets the suite take --NAME or --NAME=VALUE. Call it to initialize a global, which main then
/// sets.
const std::optional<std::string>& suite_option(std::string_view name);

}  // namespace meshfuse::testing

/// A test whose body runs on every rank, and has `world`.
#define MESHFUSE_TEST(suite, name)                                                 \
  void suite##_##name##_Body(const ::meshfuse::World& world);                      \
  TEST(suite, name) { ::meshfuse::testing::on_every_rank(suite##_##name##_Body); } \
  void suite##_##name##_Body([[maybe_unused]] const ::meshfuse::World& world)

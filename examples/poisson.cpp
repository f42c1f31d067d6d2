// Solves a periodic Poisson problem spectrally on pencils, and checks the answer in two ways.

#include <cmath>
#include <numbers>
#include <print>

#include "options.h"

namespace mf = meshfuse;

namespace {

using Grid = std::array<int64_t, 3>;

constexpr double kPeriod = 2 * std::numbers::pi;

mf::Value indices(const mf::Fusion& fusion, int64_t count, int dim, mf::DType type) {
  std::vector<mf::Size> shape(3, 1);
  shape[dim] = count;
  return iota(fusion, shape, dim, type);
}

// u = exp(sin x) sin(2y) cos z, and its Laplacian f. They are computed where they are stored.
mf::Fusion problem(const Grid& grid, mf::DType type, const mf::Layout& pencils) {
  mf::Fusion fusion;
  const auto axis = [&](int dim) {
    return indices(fusion, grid[dim], dim, type) * (kPeriod / static_cast<double>(grid[dim]));
  };
  const mf::Value x = axis(0);
  const mf::Value u = exp(sin(x)) * sin(2 * axis(1)) * cos(axis(2));
  fusion.output("exact", u, pencils);
  fusion.output("f", u * (cos(x) * cos(x) - sin(x) - 5), pencils);
  return fusion;
}

// Propagation finds the pencils and the four exchanges between them.
mf::Fusion solver(const Grid& grid, mf::DType type, const mf::Layout& pencils,
                  const mf::Layout& with_halo) {
  mf::Fusion fusion;
  const mf::Value f = fusion.input("f", type, {grid.begin(), grid.end()}, pencils);
  const mf::Value spectrum = fft(fft(rfft(f, 2), 1), 0);
  const auto squared_wave_numbers = [&](int dim) {
    const mf::Value k = indices(fusion, spectrum.shape()[dim].value(), dim, type);
    return minimum(k, grid[dim] - k) * minimum(k, grid[dim] - k);
  };
  const mf::Value k2 = squared_wave_numbers(0) + squared_wave_numbers(1) + squared_wave_numbers(2);
  const mf::Value u = irfft(ifft(ifft(spectrum * where(eq(k2, 0), 0, -1 / k2), 0), 1), 2, grid[2]);
  fusion.output("u", update_halo(u, {0, 1, 2}, {true, true, true}), with_halo);
  return fusion;
}

// A stencil of the user's own, on the rank's buffer: second differences along each dimension.
template <class Real>
void laplacian(const mf::CustomCall& call) {
  const mf::CustomCall::Share& u = call.operands[0];
  auto* result = static_cast<Real*>(call.result.data);
  for (int64_t i = 0; i < u.sizes[0]; ++i) {
    for (int64_t j = 0; j < u.sizes[1]; ++j) {
      for (int64_t k = 0; k < u.sizes[2]; ++k) {
        const Real* cell = static_cast<const Real*>(u.data) + i * u.strides[0] + j * u.strides[1] +
                           k * u.strides[2];
        double sum = 0;
        for (int dim = 0; dim < 3; ++dim) {
          const double step = kPeriod / static_cast<double>(u.shape[dim]);
          sum += (cell[-u.strides[dim]] - 2.0 * *cell + cell[u.strides[dim]]) / (step * step);
        }
        *result++ = static_cast<Real>(sum);
      }
    }
  }
}

// The same for any device. Shifts of one value share a halo.
mf::Value laplacian_of(const mf::Value& u, const Grid& grid) {
  const auto along = [&](int dim) {
    return (roll(u, dim, 1) - 2 * u + roll(u, dim, -1)) /
           std::pow(kPeriod / static_cast<double>(grid[dim]), 2);
  };
  return along(0) + along(1) + along(2);
}

mf::Fusion checks(const Grid& grid, mf::DType type, const mf::Layout& with_halo, bool is_on_host) {
  mf::Fusion fusion;
  const auto input = [&](const std::string& name) {
    return fusion.input(name, type, {grid.begin(), grid.end()}, with_halo);
  };
  const mf::Value u = input("u");
  const mf::Value filled = update_halo(u, {0, 1, 2}, {true, true, true});
  const mf::CustomOp stencil = {
      .name = "laplacian",
      .sharding = "ijk->ijk",
      .on_host = type == mf::DType::F32 ? laplacian<float> : laplacian<double>};
  const mf::Value second = is_on_host ? custom_call(stencil, {filled}) : laplacian_of(u, grid);
  fusion.output_into("filled", filled, u);
  fusion.output("error", max(abs(u - input("exact")), {0, 1, 2}));
  fusion.output("residual", max(abs(second - input("f")), {0, 1, 2}));
  return fusion;
}

void solve(const mf::World& world, const Grid& grid, mf::DType type) {
  int rows = static_cast<int>(std::sqrt(world.size()));
  while (world.size() % rows != 0) --rows;
  const mf::Mesh mesh("m", {{"row", rows}, {"column", std::nullopt}});
  const mf::Layout pencils = mf::on(mesh, "[row:balanced, column:balanced, _]");
  const mf::Layout with_halo = mf::on(mesh, "[row:balanced, column:balanced, _] halo(1, 1, 1)");

  mf::Tensors tensors = mf::Program(problem(grid, type, pencils), world)({});
  mf::Plan plan = mf::Program(solver(grid, type, pencils, with_halo), world).prepare();
  plan.bind_input("f", tensors.at("f"));
  tensors.merge(plan.run());
  const mf::Tensors found =
      mf::Program(checks(grid, type, with_halo, world.device() == "host"), world)(tensors);
  const double error = unshard(found.at("error")).get(0).real();
  const double residual = unshard(found.at("residual")).get(0).real();
  const double microseconds = time_calls(world, [&] { plan.run(); }).median;

  // Second differences are off by h^2 / 12 of the fourth derivatives, which add up to 21e at most.
  const double widest = kPeriod / static_cast<double>(std::ranges::min(grid));
  const double finest = kPeriod / static_cast<double>(std::ranges::max(grid));
  const double rounding = type == mf::DType::F32 ? 1e-5 : 1e-12;
  const double most_residual =
      21 * std::numbers::e * widest * widest / 12 + 4 * rounding / (finest * finest);
  if (world.rank() == 0) {
    std::println("Solved {}x{}x{} on a {}x{} mesh of {} in {:.0f} us.", grid[0], grid[1], grid[2],
                 rows, world.size() / rows, world.description(), microseconds);
    std::println("Error {:.2e} (at most {:.0e}), stencil residual {:.2e} (at most {:.2e}).", error,
                 rounding, residual, most_residual);
  }
  if (!(error <= rounding && residual <= most_residual)) throw mf::Error("the solution is wrong");
}

}  // namespace

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Solves a periodic Poisson problem by Fourier transforms.", "poisson");
  Grid grid = {48, 40, 36};
  app.add_option("--grid", grid, "Points along each of the three dimensions")
      ->check(CLI::Range(32, 1 << 16));
  return run_example(app, count, words,
                     [&](const mf::World& world, mf::DType type) { solve(world, grid, type); },
                     {"f64", "f32"});
}

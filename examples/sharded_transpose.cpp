// Transposes a matrix whose rows are sharded over all ranks. Run it under mpirun, or alone.
#include <meshfuse/meshfuse.h>

#include <iostream>

namespace mf = meshfuse;

int main() try {
  const mf::Mesh mesh("m", {{"x", std::nullopt}});
  const mf::Layout rows = mf::on(mesh, "[x, _]");
  mf::Fusion fusion;
  const mf::Value a = fusion.input("a", mf::DType::F32, {mf::Size("N"), mf::Size("M")}, rows);
  fusion.output("b", transpose(a * 2, 0, 1), rows);

  const mf::Array global(mf::DType::F32, {1000, 600});
  for (int64_t i = 0; i < global.elements(); ++i) global.set(i, static_cast<double>(i));

  mf::launch({}, [&](const mf::World& world) {
    mf::Program program(fusion, world);
    const mf::Tensors outputs = program({{"a", mf::shard(global, rows, world)}});
    mf::testing::expect_close(outputs.at("b"), mf::reference(fusion, {{"a", global}}).at("b"));
    if (world.rank() == 0) std::cout << "verified on " << world.description() << "\n";
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

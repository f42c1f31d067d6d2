#include "binding.h"

NB_MODULE(_core, module) {
  using namespace meshfuse;
  using namespace meshfuse::python;
  // Frameworks keep tensors in caches that outlive the interpreter's clean-up.
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<UsageError> usage_error(module, "UsageError", error);
  const nb::exception<DeadlineError> deadline_error(module, "DeadlineError", error);
  module.def("version", version);
  bind_layouts(module);
  bind_fusions(module);
  bind_layers(module);
  bind_worlds(module);
  bind_tensors(module);
  bind_programs(module);
  bind_calls(module);
}

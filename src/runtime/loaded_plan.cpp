#include "runtime/loaded_plan.h"

#include <bit>
#include <span>

#include "base/host.h"
#include "ir/ops/op.h"
#include "sharding/exchanges.h"

namespace meshfuse {
namespace {

void multiply(const LocalProduct& product, const LoadedProduct& loaded,
              const LoadedPlan::Buffers& buffers) {
  const int64_t size = size_of(product.gemm.type);
  const int64_t result_size = size_of(product.gemm.result_type);
  const std::byte* const bias =
      product.bias ? buffers[product.bias->first].get() + product.bias->second * result_size
                   : nullptr;
  for (const LocalProduct::Addresses& call : product.calls) {
    loaded.run(buffers[product.a].get() + call.a * size, buffers[product.b].get() + call.b * size,
               bias, buffers[product.c].get() + call.c * result_size);
  }
}

}  // namespace

LoadedPlan::LoadedPlan(RankPlan plan, const Graph& graph, WorldState& state)
    : plan_(std::move(plan)), graph_(graph), state_(state) {
  compile_missing_kernels();
  for (const auto& step : plan_.steps) {
    const auto* kernel = std::get_if<KernelStep>(&step);
    steps_.push_back(kernel != nullptr ? load(*kernel) : Step());
    if (const auto* product = std::get_if<LocalProduct>(&step))
      steps_.back().product = state.endpoint.device().load_product(product->gemm);
  }
}

void LoadedPlan::compile_missing_kernels() {
  std::map<std::string_view, const Kernel*> missing;
  for (const auto& step : plan_.steps) {
    const auto* kernel = std::get_if<KernelStep>(&step);
    if (kernel != nullptr && !state_.kernels.contains(kernel->description.cuda))
      missing[kernel->description.cuda] = &kernel->lowered.kernel;
  }
  const std::vector<std::pair<std::string, const Kernel*>> work(missing.begin(), missing.end());
  std::vector<std::shared_ptr<LoadedKernel>> kernels(work.size());
  parallel_for(std::ssize(work), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      kernels[i] = state_.endpoint.device().load(*work[i].second, work[i].first);
  });
  for (size_t i = 0; i < work.size(); ++i) state_.kernels[work[i].first] = kernels[i];
}

LoadedPlan::Step LoadedPlan::load(const KernelStep& kernel) {
  const LoweredKernel& lowered = kernel.lowered;
  Step step = {
      state_.kernels.at(kernel.description.cuda), {lowered.blocks, lowered.arguments, {}}, {}, {}};
  for (size_t k = 0; k < lowered.buffers.size(); ++k) {
    const LocalBuffer& buffer = plan_.buffers[lowered.buffers[k]];
    // A kernel may take each element as several narrower ones.
    const int64_t scale = size_of(buffer.type) / size_of(lowered.kernel.buffers[k].type);
    const auto written = kernel.elements_written.find(lowered.buffers[k]);
    step.launch.buffers.push_back({nullptr, buffer.begin * scale, buffer.end * scale,
                                   written == kernel.elements_written.end() ? 0 : written->second});
  }
  for (const LoweredKernel::SiteSlot& site : lowered.site_slots) {
    const Node& lookup = graph_[site.lookup];
    const std::string place =
        lookup.located(lookup.origin != nullptr ? std::string(lookup.origin->name)
                                                : fmt::format("{} of {}", lookup.op->name,
                                                              graph_.label(lookup.operands[0])));
    step.launch.arguments[site.slot] = state_.site_number(place, site.extent);
    step.launch.fault = state_.fault_slot();
  }
  if (lowered.table.empty()) return step;
  const auto table = std::as_bytes(std::span(lowered.table));
  Device& device = state_.endpoint.device();
  step.table = device.allocate(std::ssize(table));
  // A copy from pageable memory may wait for the stream, with no deadline.
  state_.endpoint.synchronize();
  device.copy(step.table.get(), table.data(), std::ssize(table));
  step.launch.table = step.table.get();
  return step;
}

void LoadedPlan::run(const std::map<ValueId, Number>& scalars, const Buffers& buffers) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (const auto* kernel = std::get_if<KernelStep>(&plan_.steps[i])) {
      launch(*kernel, steps_[i], scalars, buffers);
    } else if (const auto* product = std::get_if<LocalProduct>(&plan_.steps[i])) {
      multiply(*product, *steps_[i].product, buffers);
    } else {
      exchange(std::get<LocalExchange>(plan_.steps[i]), buffers);
    }
  }
}

void LoadedPlan::launch(const KernelStep& kernel, Step& step,
                        const std::map<ValueId, Number>& scalars, const Buffers& buffers) {
  for (size_t k = 0; k < step.launch.buffers.size(); ++k)
    step.launch.buffers[k].pointer = buffers[kernel.lowered.buffers[k]].get();
  for (const LoweredKernel::ScalarSlot& slot : kernel.lowered.scalar_slots) {
    const Number& value = scalars.at(slot.scalar);
    const double part = slot.imaginary ? as_complex(value).imag() : as_complex(value).real();
    step.launch.arguments[slot.slot] = std::holds_alternative<int64_t>(value)
                                           ? std::get<int64_t>(value)
                                           : std::bit_cast<int64_t>(part);
  }
  step.kernel->launch(step.launch);
  ++state_.launches;
}

void LoadedPlan::exchange(const LocalExchange& local, const Buffers& buffers) {
  Exchange exchange;
  for (const auto& [reshard, messages, collective] : local.parts) {
    const int size = size_of(graph_[reshard].type);
    const auto resolve = [&](const LocalMessage& message) -> Message {
      if (message.elements == 0) return {};
      const std::shared_ptr<std::byte>& buffer = buffers[message.buffer];
      return {
          message.peer, {buffer, buffer.get() + message.address * size}, message.elements * size};
    };
    if (!collective) {
      for (const LocalMessage& message : messages.sends) exchange.sends.push_back(resolve(message));
      for (const LocalMessage& message : messages.receives)
        exchange.receives.push_back(resolve(message));
      continue;
    }
    const LibraryForm form = *library_form(reshard, graph_);
    const auto largest = std::max_element(collective->counts.begin(), collective->counts.end());
    exchange.collectives.push_back(
        {collective->kind, collective->ranks,
         static_cast<int>(largest - collective->counts.begin()), resolve(collective->send).data,
         resolve(collective->receive).data, form.type, *largest * form.count, form.op,
         elements_with_others(messages.receives, state_.endpoint.group().rank()) * size});
  }
  state_.endpoint.exchange(std::move(exchange),
                           "the exchange of " + graph_.label(local.parts[0].reshard));
}

}  // namespace meshfuse

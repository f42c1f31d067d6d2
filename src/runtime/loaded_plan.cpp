#include "runtime/loaded_plan.h"

#include <bit>
#include <span>

#include "base/host.h"
#include "ir/ops/op.h"
#include "sharding/exchanges.h"

namespace meshfuse {

struct LoadedPlan::Call {
  const Memory& memory_of(BufferId buffer) const {
    return memories[std::min<size_t>(buffer, memories.size() - 1)];
  }
  std::byte* start_of(BufferId buffer) const {
    return memory_of(buffer).start + plan.workspace_offsets[buffer];
  }

  const RankPlan& plan;
  const std::map<ValueId, Number>& scalars;
  const std::vector<Memory>& memories;
};

LoadedPlan::LoadedPlan(RankPlan plan, const Graph& graph, WorldState& state)
    : plan_(std::move(plan)), graph_(graph), state_(state) {
  compile_missing_kernels();
  for (const RankPlan::Step& step : plan_.steps)
    std::visit([&](const auto& planned) { steps_.emplace_back(load(planned)); }, step);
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

LoadedPlan::KernelCall LoadedPlan::load(const KernelStep& kernel) {
  const LoweredKernel& lowered = kernel.lowered;
  KernelCall step = {&lowered,
                     state_.kernels.at(kernel.description.cuda),
                     {lowered.blocks, lowered.arguments, {}}};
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

LoadedPlan::ProductCall LoadedPlan::load(const LocalProduct& product) {
  return {&product, state_.endpoint.device().load_product(product.gemm)};
}

LoadedPlan::ExchangeCall LoadedPlan::load(const LocalExchange& local) {
  ExchangeCall step = {{}, {}, "the exchange of " + graph_.label(local.parts[0].reshard)};
  const auto note = [&](const LocalMessage& message, int64_t size) {
    step.places.emplace_back();
    if (message.elements > 0) step.places.back() = {message.buffer, message.address * size};
  };
  for (const bool sends : {true, false}) {
    for (const auto& [reshard, messages, collective] : local.parts) {
      if (collective) continue;
      const int size = size_of(graph_[reshard].type);
      for (const LocalMessage& message : sends ? messages.sends : messages.receives) {
        (sends ? step.exchange.sends : step.exchange.receives)
            .push_back({message.peer, nullptr, message.elements * size});
        note(message, size);
      }
    }
  }
  for (const auto& [reshard, messages, collective] : local.parts) {
    if (!collective) continue;
    const int size = size_of(graph_[reshard].type);
    const LibraryForm form = library_form(reshard, graph_).value();
    const auto largest = std::max_element(collective->counts.begin(), collective->counts.end());
    step.exchange.collectives.push_back(
        {collective->kind, collective->ranks,
         static_cast<int>(largest - collective->counts.begin()), nullptr, nullptr, form.type,
         *largest * form.count, form.op,
         elements_with_others(messages.receives, state_.endpoint.group().rank()) * size});
    note(collective->send, size);
    note(collective->receive, size);
  }
  return step;
}

void LoadedPlan::run(const std::map<ValueId, Number>& scalars,
                     const std::vector<Memory>& memories) {
  const Call call = {plan_, scalars, memories};
  for (auto& step : steps_) std::visit([&](auto& loaded) { run(loaded, call); }, step);
}

void LoadedPlan::run(KernelCall& step, const Call& call) {
  for (size_t k = 0; k < step.launch.buffers.size(); ++k)
    step.launch.buffers[k].pointer = call.start_of(step.lowered->buffers[k]);
  for (const LoweredKernel::ScalarSlot& slot : step.lowered->scalar_slots) {
    const Number& value = call.scalars.at(slot.scalar);
    const double part = slot.imaginary ? as_complex(value).imag() : as_complex(value).real();
    step.launch.arguments[slot.slot] = std::holds_alternative<int64_t>(value)
                                           ? std::get<int64_t>(value)
                                           : std::bit_cast<int64_t>(part);
  }
  step.kernel->launch(step.launch);
  ++state_.launches;
}

void LoadedPlan::run(const ProductCall& step, const Call& call) {
  const LocalProduct& product = *step.product;
  const int64_t size = size_of(product.gemm.type);
  const int64_t result_size = size_of(product.gemm.result_type);
  const std::byte* const bias =
      product.bias ? call.start_of(product.bias->first) + product.bias->second * result_size
                   : nullptr;
  for (const LocalProduct::Addresses& at : product.calls) {
    step.loaded->run(call.start_of(product.a) + at.a * size, call.start_of(product.b) + at.b * size,
                     bias, call.start_of(product.c) + at.c * result_size);
  }
}

void LoadedPlan::run(const ExchangeCall& step, const Call& call) {
  Exchange exchange = step.exchange;
  auto place = step.places.begin();
  const auto fill = [&](std::shared_ptr<std::byte>& data) {
    if (const auto& next = *place++)
      data = {*call.memory_of(next->first).owner, call.start_of(next->first) + next->second};
  };
  for (Message& message : exchange.sends) fill(message.data);
  for (Message& message : exchange.receives) fill(message.data);
  for (Collective& collective : exchange.collectives) {
    fill(collective.send);
    fill(collective.receive);
  }
  state_.endpoint.exchange(std::move(exchange), step.what);
}

}  // namespace meshfuse

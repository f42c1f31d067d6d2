// Tagged messages on UCP, with a worker for each rank and an endpoint for each peer that it sends
// to.
#include <ucp/api/ucp.h>

#include <array>
#include <map>
#include <utility>

#include "base/shared_library.h"
#include "transport/host_driven.h"

namespace meshfuse {
namespace {

// clang-format off
#define MF_UCX_FUNCTIONS(X)                                                                       \
  X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release)                    \
  X(ucp_context_query) X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_init_version)                   \
  X(ucp_request_cancel) X(ucp_request_check_status) X(ucp_request_free) X(ucp_tag_recv_nbx)       \
  X(ucp_tag_recv_request_test) X(ucp_tag_send_nbx) X(ucp_worker_create) X(ucp_worker_destroy)     \
  X(ucp_worker_get_address) X(ucp_worker_progress) X(ucp_worker_release_address)                  \
  X(ucp_get_version) X(ucp_get_version_string) X(ucs_status_string)
// clang-format on

// Loading UCX hooks the process's memory calls and signals, so only its users do.
MF_LAZY_LIBRARY(ucx, MF_UCX_FUNCTIONS, "libucp.so.0", "cannot use transport ucx")

void check_status(ucs_status_t status, std::string_view what) {
  if (status != UCS_OK && status != UCS_INPROGRESS)
    throw Error(formatted("{} failed: {}", what, ucx().ucs_status_string(status)));
}

#define MF_UCX(name, ...) check_status(ucx().name(__VA_ARGS__), #name)

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

Owned<ucp_context_h> make_context() {
  ucp_config_t* config = nullptr;
  MF_UCX(ucp_config_read, nullptr, nullptr, &config);
  const Owned<ucp_config_t*> owner(config, ucx().ucp_config_release);
  // Otherwise an endpoint that handles errors cannot use shared memory.
  MF_UCX(ucp_config_modify, config, "MM_ERROR_HANDLING", "y");
  ucp_params_t parameters = {};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
  parameters.features = UCP_FEATURE_TAG;
  ucp_context_h context = nullptr;
  MF_UCX(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &parameters, config, &context);
  return {context, ucx().ucp_cleanup};
}

Owned<ucp_worker_h> make_worker(ucp_context_h context) {
  ucp_worker_params_t parameters = {};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker = nullptr;
  MF_UCX(ucp_worker_create, context, &parameters, &worker);
  return {worker, ucx().ucp_worker_destroy};
}

class UcxTransport : public HostDrivenTransport {
 public:
  UcxTransport(Group& group, Device& device) : HostDrivenTransport(device), group_(group) {
    ucp_context_attr_t attributes = {};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    MF_UCX(ucp_context_query, context_.get(), &attributes);
    // Before version 1.14, UCX does not know the memory of a CUDA pool.
    std::array<unsigned, 3> version = {};
    ucx().ucp_get_version(version.data(), &version[1], &version[2]);
    reaches_gpu_ = (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0 &&
                   version >= std::array{1U, 14U, 0U};
    ucp_address_t* address = nullptr;
    size_t length = 0;
    MF_UCX(ucp_worker_get_address, worker_.get(), &address, &length);
    const std::string own(reinterpret_cast<const char*>(address), length);
    ucx().ucp_worker_release_address(worker_.get(), address);
    addresses_ = group.all_gather(own);
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): the library is loaded by now.
  ~UcxTransport() override { UcxTransport::abort(); }

  // A send that has ended may still be on its way. A peer that says goodbye has received all.
  void leave() override {
    const auto word = std::make_shared<std::array<std::byte, 2>>();
    for (const auto& [rank, peer] : peers_) {
      if (peer.status != UCS_OK) continue;
      leave_.sends.push_back({rank, {word, &(*word)[0]}, 1});
      leave_.receives.push_back({rank, {word, &(*word)[1]}, 1});
    }
    is_leaving_ = true;
    post(leave_);
  }

  bool has_left() override { return has_finished(); }

  void abort() override {
    for (const Request& request : std::exchange(requests_, {})) release(request);
    ucp_request_param_t parameters = {};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
    for (auto& [rank, peer] : peers_) {
      if (peer.endpoint == nullptr) continue;
      void* const request =
          ucx().ucp_ep_close_nbx(std::exchange(peer.endpoint, nullptr), &parameters);
      if (UCS_PTR_IS_PTR(request)) ucx().ucp_request_free(request);
    }
    while (ucx().ucp_worker_progress(worker_.get()) > 0) continue;
  }

 private:
  struct Request {
    void* handle;
    int peer;
    // Zero for a send.
    int64_t expected;
  };
  struct Peer {
    ucp_ep_h endpoint = nullptr;
    ucs_status_t status = UCS_OK;
  };

  bool reaches_gpu_memory() const override { return reaches_gpu_; }

  ucp_ep_h endpoint_to(int rank) {
    Peer& peer = peers_[rank];
    if (peer.endpoint != nullptr) return peer.endpoint;
    ucp_ep_params_t parameters = {};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(addresses_[rank].data());
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = {[](void* failed, ucp_ep_h, ucs_status_t status) {
                                static_cast<Peer*>(failed)->status = status;
                              },
                              &peer};
    MF_UCX(ucp_ep_create, worker_.get(), &parameters, &peer.endpoint);
    return peer.endpoint;
  }

  // A tag has the call's above the sender's rank. Only that is matched, and so in order.
  void post(const Exchange& exchange) override {
    ucp_request_param_t parameters = {};
    // A receive that ended at once would not tell its length.
    parameters.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    for (const Message& message : exchange.receives) {
      endpoint_to(message.peer);
      note(ucx().ucp_tag_recv_nbx(worker_.get(), message.data.get(), message.bytes, message.peer,
                                  UINT32_MAX, &parameters),
           message.peer, message.bytes);
    }
    parameters.op_attr_mask = 0;
    for (const Message& message : exchange.sends) {
      note(ucx().ucp_tag_send_nbx(endpoint_to(message.peer), message.data.get(), message.bytes,
                                  static_cast<ucp_tag_t>(exchange.tag) << 32 | group_.rank(),
                                  &parameters),
           message.peer, 0);
    }
  }

  void note(ucs_status_ptr_t handle, int peer, int64_t expected) {
    if (UCS_PTR_IS_ERR(handle)) check_peer(UCS_PTR_STATUS(handle), peer);
    if (handle != nullptr) requests_.push_back({handle, peer, expected});
  }

  static void check_peer(ucs_status_t status, int peer) {
    if (status != UCS_OK) check_status(status, formatted("UCX's exchange with rank {}", peer));
  }

  bool has_finished() override {
    while (ucx().ucp_worker_progress(worker_.get()) > 0) continue;
    for (; !requests_.empty(); requests_.pop_back()) {
      const Request& request = requests_.back();
      ucp_tag_recv_info_t received = {};
      const ucs_status_t status = request.expected > 0
                                      ? ucx().ucp_tag_recv_request_test(request.handle, &received)
                                      : ucx().ucp_request_check_status(request.handle);
      // A receive is tied to no endpoint, so it would outwait a peer that has gone.
      const ucs_status_t trouble =
          status == UCS_INPROGRESS ? peers_.at(request.peer).status : status;
      if (status == UCS_INPROGRESS && trouble == UCS_OK) return false;
      if (!is_leaving_) check_end(request, trouble, received);
      release(request);
    }
    return true;
  }

  void check_end(const Request& request, ucs_status_t status, const ucp_tag_recv_info_t& received) {
    const int tag = static_cast<int>(received.sender_tag >> 32);
    if (status == UCS_ERR_MESSAGE_TRUNCATED)
      check_arrival(group_, {request.peer, tag, std::nullopt}, posted().tag, request.expected);
    check_peer(status, request.peer);
    if (request.expected > 0)
      check_arrival(group_, {request.peer, tag, received.length}, posted().tag, request.expected);
  }

  // Cancelling a request that has ended does nothing.
  void release(const Request& request) {
    ucx().ucp_request_cancel(worker_.get(), request.handle);
    ucx().ucp_request_free(request.handle);
  }

  Group& group_;
  std::map<int, Peer> peers_;
  Exchange leave_;
  Owned<ucp_context_h> context_ = make_context();
  Owned<ucp_worker_h> worker_ = make_worker(context_.get());
  bool reaches_gpu_ = false, is_leaving_ = false;
  std::vector<std::string> addresses_;
  std::vector<Request> requests_;
};

}  // namespace

std::string ucx_version() { return ucx().ucp_get_version_string(); }

std::unique_ptr<Transport> make_ucx_transport(Group& group, Device& device) {
  return std::make_unique<UcxTransport>(group, device);
}

}  // namespace meshfuse

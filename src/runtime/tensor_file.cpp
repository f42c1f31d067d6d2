// The safetensors format: a 64-bit little-endian length, that much JSON, and the tensors' bytes.
#include "meshfuse/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/dtype_traits.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/ops/strided_loops.h"
#include "runtime/share.h"
#include "scalar/number.h"

namespace meshfuse {
namespace {

constexpr int64_t kLengthBytes = 8;
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

class Descriptor : NotCopied {
 public:
  Descriptor(const std::string& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    MF_USER_CHECK(number_ >= 0, "cannot open it: {}", std::strerror(errno));
  }
  // Writers have called `flush`, which reports what closing could.
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

  void write(const void* data, int64_t bytes, int64_t offset) const {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t count =
          pwrite(number_, static_cast<const char*>(data) + done, bytes - done, offset + done);
      MF_USER_CHECK(count > 0 || errno == EINTR, "cannot write it: {}", std::strerror(errno));
      done += std::max<ssize_t>(count, 0);
    }
  }

  void flush() const {
    MF_USER_CHECK(fsync(number_) == 0, "cannot write it: {}", std::strerror(errno));
  }

 private:
  int number_;
};

nlohmann::json parse_header(const char* text, uint64_t length) {
  const auto shallow = [](int depth, nlohmann::json::parse_event_t, nlohmann::json&) {
    MF_USER_CHECK(depth <= 8, "the header is nested too deeply");
    return true;
  };
  nlohmann::json header =
      nlohmann::json::parse(text, text + length, shallow, /*allow_exceptions=*/false);
  MF_USER_CHECK(header.is_object(), "not a safetensors file: the header is not a JSON object");
  return header;
}

Shape read_numbers(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  MF_USER_CHECK(list != entry.end() && list->is_array(), "it has no list \"{}\"", key);
  Shape numbers;
  for (const nlohmann::json& number : *list) {
    MF_USER_CHECK(number.is_number_unsigned() && number.get<int64_t>() >= 0,
                  "\"{}\" holds {}, which is no size", key, number.dump());
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

TensorFile::Entry read_entry(const nlohmann::json& entry, int64_t data_start, int64_t data_bytes) {
  MF_USER_CHECK(entry.contains("dtype") && entry["dtype"].is_string(), "it has no \"dtype\"");
  const Shape offsets = read_numbers(entry, "data_offsets");
  MF_USER_CHECK(offsets.size() == 2 && offsets[0] <= offsets[1] && offsets[1] <= data_bytes,
                "its data_offsets {} do not lie within the file's {} bytes of data",
                bracketed(offsets), data_bytes);
  return {entry["dtype"].get<std::string>(), read_numbers(entry, "shape"), nullptr,
          data_start + offsets[0], data_start + offsets[1]};
}

// The header, and where each tensor starts. Wider types go first, which keeps all of them aligned.
std::string make_header(const Tensors& tensors, std::map<std::string, int64_t>& starts) {
  std::vector<const Tensors::value_type*> ordered;
  for (const auto& entry : tensors) ordered.push_back(&entry);
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto* entry) { return size_of(entry->second.type()); });
  nlohmann::json json = nlohmann::json::object();
  int64_t end = 0;
  for (const auto* entry : ordered) {
    const auto& [name, tensor] = *entry;
    MF_USER_CHECK(name != "__metadata__", "safetensors keeps the name __metadata__ for itself");
    starts[name] = end;
    end += product(tensor.shape()) * size_of(tensor.type());
    json[name] = {{"dtype", traits(tensor.type()).safetensors_name},
                  {"shape", std::vector<int64_t>(tensor.shape())},
                  {"data_offsets", {starts[name], end}}};
  }
  std::string text = json.dump();
  text.resize(round_up(std::ssize(text) + kLengthBytes, 16) - kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::map<std::string, TensorFile::Entry> read_file(const std::string& path) {
  std::map<std::string, TensorFile::Entry> entries;
  in_context(path, [&] {
    const Descriptor file(path, O_RDONLY | O_NONBLOCK);
    struct stat status = {};
    MF_USER_CHECK(fstat(file.number(), &status) == 0 && S_ISREG(status.st_mode),
                  "not a regular file");
    const int64_t size = status.st_size;
    MF_USER_CHECK(size >= kLengthBytes, "not a safetensors file: it has only {} bytes", size);
    void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    MF_USER_CHECK(mapping != MAP_FAILED, "cannot map it: {}",
                  std::strerror(errno));  // NOLINT(performance-no-int-to-ptr)
    const auto unmap = [mapping, size](const std::byte*) {
      if (munmap(mapping, size) != 0) notice("munmap failed");
    };
    const std::shared_ptr<const std::byte> contents(static_cast<const std::byte*>(mapping), unmap);
    uint64_t length = 0;
    std::memcpy(&length, mapping, kLengthBytes);
    MF_USER_CHECK(length <= std::min<uint64_t>(kMaxHeaderBytes, size - kLengthBytes),
                  "not a safetensors file, or cut short: it has {} bytes and claims a header of {}",
                  size, length);
    const int64_t data_start = kLengthBytes + static_cast<int64_t>(length);
    const nlohmann::json header =
        parse_header(static_cast<const char*>(mapping) + kLengthBytes, length);
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      entries[item.key()] = in_context("tensor " + item.key(), [&] {
        return read_entry(item.value(), data_start, size - data_start);
      });
      entries[item.key()].contents = contents;
    }
  });
  return entries;
}

std::map<std::string, TensorFile::Entry> read_index(const std::filesystem::path& path) {
  std::ifstream file(path);
  MF_USER_CHECK(file, "cannot open it: {}", std::strerror(errno));
  const nlohmann::json index = nlohmann::json::parse(file, nullptr, /*allow_exceptions=*/false);
  MF_USER_CHECK(index.contains("weight_map") && index["weight_map"].is_object(),
                "not a JSON object with a \"weight_map\"");
  std::map<std::string, std::map<std::string, TensorFile::Entry>> files;
  std::map<std::string, TensorFile::Entry> entries;
  for (const auto& item : index["weight_map"].items()) {
    MF_USER_CHECK(item.value().is_string(), "tensor {} has no file name", item.key());
    const auto [own, is_new] = files.try_emplace(item.value().get<std::string>());
    if (is_new) own->second = read_file(path.parent_path() / own->first);
    MF_USER_CHECK(own->second.contains(item.key()), "{} has no tensor {}", own->first, item.key());
    entries[item.key()] = own->second.at(item.key());
  }
  return entries;
}

void copy_numbers(DType type, const std::byte* from, int64_t stride, DType to_type, std::byte* to,
                  int64_t count) {
  const int64_t size = size_of(type);
  const int64_t to_size = size_of(to_type);
  if (type == to_type && stride == 1) return (void)std::memcpy(to, from, count * size);
  for (int64_t i = 0; i < count; ++i, from += stride * size, to += to_size)
    type == to_type ? (void)std::memcpy(to, from, size)
                    : write_number(to_type, read_number(type, from), to);
}

DType type_of(const TensorFile::Entry& entry) {
  const auto* const row = std::ranges::find(kDTypes, entry.type, &DTypeTraits::safetensors_name);
  MF_USER_CHECK(row != std::end(kDTypes), "meshfuse has no type {}", entry.type);
  const int64_t bytes = checked_mul(product(entry.shape), row->size);
  MF_USER_CHECK(entry.end - entry.begin == bytes, "it has {} bytes, but its shape needs {}",
                entry.end - entry.begin, bytes);
  return row->type;
}

}  // namespace

TensorFile::TensorFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path_, ignored)) {
    path_ += "/model.safetensors";
    if (std::filesystem::exists(path_ + ".index.json", ignored)) path_ += ".index.json";
  }
  entries_ = path_.ends_with(".json") ? in_context(path_, [&] { return read_index(path_); })
                                      : read_file(path_);
}

const TensorFile::Entry& TensorFile::entry(const std::string& name) const {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& other : entries_) known.push_back(other.first);
  throw UsageError(formatted("{}: it has no tensor {}{}", path_, name, suggestion(name, known)));
}

Tensor TensorFile::load(const std::string& name, const TensorSpec& spec, const World& world) const {
  const Entry& stored = entry(name);
  const int size = size_of(spec.type);
  const std::byte* data = stored.contents.get() + stored.begin;
  return in_context(path_ + ": tensor " + name, [&] {
    MF_USER_CHECK(stored.type == traits(spec.type).safetensors_name && stored.shape == spec.shape,
                  "it is {}{}, but {}{} is needed", stored.type, bracketed(stored.shape),
                  name_of(spec.type), bracketed(spec.shape));
    type_of(stored);
    Tensor tensor(world, spec);
    write_value(tensor, [&](int64_t position, int64_t count, std::byte* elements) {
      std::memcpy(elements, data + position * size, count * size);
    });
    if (!may_overlap(tensor) || addend_index(tensor.layout(), world.rank()) > 0) return tensor;
    tensor.read([&](int64_t position, int64_t count, std::byte* elements) {
      MF_USER_CHECK(std::memcmp(elements, data + position * size, count * size) == 0,
                    "strides {} put elements in one place that differ in the file",
                    bracketed(tensor.strides()));
    });
    return tensor;
  });
}

Tensor TensorFile::load_part(const std::string& name, const Part& part, const TensorSpec& spec,
                             const World& world) const {
  const Entry& stored = entry(name);
  return in_context(path_ + ": tensor " + name, [&] {
    const DType type = type_of(stored);
    Shape shape = stored.shape;
    std::vector<int64_t> strides = row_major_strides(shape);
    if (part.is_transposed) {
      std::ranges::reverse(shape);
      std::ranges::reverse(strides);
    }
    MF_USER_CHECK(
        !shape.empty() && part.index >= 0 && part.index < part.count && shape[0] % part.count == 0,
        "shape {} has no part {} of {}", bracketed(shape), part.index, part.count);
    shape[0] /= part.count;
    const bool converts =
        category_of(type) == Category::Real && category_of(spec.type) == Category::Real;
    MF_USER_CHECK(shape == spec.shape && (converts || type == spec.type),
                  "it gives {}{}, but {}{} is needed", name_of(type), bracketed(shape),
                  name_of(spec.type), bracketed(spec.shape));
    const int64_t size = size_of(type);
    const std::byte* const data =
        stored.contents.get() + stored.begin + part.index * shape[0] * strides[0] * size;
    Tensor tensor(world, spec);
    write_value(tensor, [&](int64_t position, int64_t count, std::byte* elements) {
      for (const int64_t end = position + count; position < end;) {
        const std::byte* from = data;
        for (int64_t dim = std::ssize(shape), rest = position; dim-- > 0; rest /= shape[dim])
          from += rest % shape[dim] * strides[dim] * size;
        const int64_t length = std::min(end - position, shape.back() - position % shape.back());
        copy_numbers(type, from, strides.back(), spec.type, elements, length);
        position += length;
        elements += length * size_of(spec.type);
      }
    });
    return tensor;
  });
}

void save_tensors(const std::string& path, const Tensors& tensors, const World& world) {
  Tensors whole;
  for (const auto& [name, tensor] : tensors) whole.emplace(name, without_addends(tensor));
  // Writing through a link keeps the link.
  std::error_code unresolved;
  const std::filesystem::path resolved = std::filesystem::weakly_canonical(path, unresolved);
  const std::string target = unresolved ? path : resolved.string();
  const std::string draft =
      world.all_gather(formatted("{}.{:08x}.partial", target, std::random_device()()))[0];
  const auto on_each_rank = [&](const std::function<void()>& action) {
    world.agree([&] { in_context(path, action); });
  };
  std::map<std::string, int64_t> starts;
  std::string header;
  try {
    on_each_rank([&] {
      header = make_header(whole, starts);
      if (world.rank() != 0) return;
      if (header.contains(R"("dtype":"C128")"))
        notice(path + " holds c128, which other safetensors readers do not know");
      MF_USER_CHECK(!std::filesystem::exists(target) || std::filesystem::is_regular_file(target),
                    "not a regular file");
      const Descriptor file(draft, O_WRONLY | O_CREAT | O_EXCL);
      file.write(header.data(), std::ssize(header), 0);
      file.flush();
    });
    on_each_rank([&] {
      const Descriptor file(draft, O_WRONLY);
      for (const auto& [name, tensor] : whole) {
        if (!is_first_replica(tensor.layout(), world.rank())) continue;
        const int64_t start = std::ssize(header) + starts.at(name);
        const int size = size_of(tensor.type());
        tensor.read([&](int64_t position, int64_t count, std::byte* elements) {
          file.write(elements, count * size, start + position * size);
        });
      }
      file.flush();
    });
    on_each_rank([&] {
      MF_USER_CHECK(world.rank() != 0 || std::rename(draft.c_str(), target.c_str()) == 0,
                    "cannot replace it: {}", std::strerror(errno));
    });
  } catch (...) {
    std::error_code ignored;
    if (world.rank() == 0) std::filesystem::remove(draft, ignored);
    throw;
  }
}

}  // namespace meshfuse

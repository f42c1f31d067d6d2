#include <bit>
#include <kissfft.hh>
#include <numbers>

#include "base/host.h"
#include "base/integer.h"
#include "device/host/libraries.h"
#include "scalar/number.h"

namespace meshfuse {
namespace {

// The library takes time in proportion to a length's prime factors.
bool has_large_factor(int64_t length) {
  for (int64_t factor = 2; factor < 64; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length > 1;
}

// The forward transform of one line. With a large factor it is a convolution, by Bluestein's
// method.
class LineTransform {
 public:
  explicit LineTransform(int64_t length)
      : size_(has_large_factor(length) ? std::bit_ceil<size_t>(2 * length) : length),
        library_(size_, /*inverse=*/false) {
    if (!has_large_factor(length)) return;
    filter_.resize(size_);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_.push_back(std::polar(
          1.0, -std::numbers::pi * static_cast<double>(square) / static_cast<double>(length)));
      filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / static_cast<double>(size_);
    }
    by_library(filter_);
  }

  void operator()(std::vector<Complex>& line) {
    if (chirp_.empty()) return by_library(line);
    for (size_t k = 0; k < chirp_.size(); ++k) line[k] *= chirp_[k];
    line.resize(size_);
    by_library(line);
    for (size_t k = 0; k < size_; ++k) line[k] = std::conj(line[k] * filter_[k]);
    by_library(line);
    line.resize(chirp_.size());
    for (size_t k = 0; k < chirp_.size(); ++k) line[k] = std::conj(line[k]) * chirp_[k];
  }

 private:
  void by_library(std::vector<Complex>& line) {
    spare_.resize(size_);
    library_.transform(line.data(), spare_.data());
    line.swap(spare_);
  }

  size_t size_;
  kissfft<double> library_;
  std::vector<Complex> chirp_, filter_, spare_;
};

class HostTransform : public LoadedCall {
 public:
  explicit HostTransform(const Fourier& form) : form_(form), transform_(form.length) {}

  void run(const std::vector<std::byte*>& arguments) const override {
    parallel_for(form_.batch, ceil_div(kElementGrain / 16, form_.length),
                 [&](int64_t begin, int64_t end) {
                   // The library has scratch of its own, so each thread takes a copy.
                   LineTransform transform = transform_;
                   for (int64_t line = begin; line < end; ++line) run(arguments, line, transform);
                 });
  }

 private:
  // The inverse transform is the forward one between two conjugations.
  void run(const std::vector<std::byte*>& arguments, int64_t line, LineTransform& transform) const {
    const int64_t length = form_.length;
    const auto count_beside = [&](const Fourier::Lines& other) {
      return category_of(other.type) == Category::Real ? length / 2 + 1 : length;
    };
    const auto at = [&](size_t argument, const Fourier::Lines& lines, int64_t k) {
      return arguments[argument] + (line * lines.distance + k * lines.stride) * size_of(lines.type);
    };
    const auto turned = [&](Complex value) { return form_.is_inverse ? std::conj(value) : value; };
    std::vector<Complex> terms(length);
    for (int64_t k = 0, given = count_beside(form_.result); k < length; ++k) {
      terms[k] = k < given
                     ? turned(as_complex(read_number(form_.operand.type, at(0, form_.operand, k))))
                     : std::conj(terms[length - k]);
    }
    transform(terms);
    for (int64_t k = 0, wanted = count_beside(form_.operand); k < wanted; ++k)
      write_number(form_.result.type, turned(terms[k]), at(1, form_.result, k));
  }

  Fourier form_;
  LineTransform transform_;
};

}  // namespace

std::shared_ptr<LoadedCall> load_on_kissfft(const Fourier& form) {
  return std::make_shared<HostTransform>(form);
}

}  // namespace meshfuse

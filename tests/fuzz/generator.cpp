#include "fuzz/generator.h"

#include "base/dtype_traits.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/layout.h"
#include "ir/sizes.h"
#include "support/programs.h"

namespace meshfuse {
namespace {

class ChainMaker {
 public:
  ChainMaker(uint64_t seed, int ranks, bool reduces)
      : reduces_(reduces),
        dice_(seed),
        mesh_(dice_.mesh("m", ranks)),
        other_mesh_(dice_.mesh("n", ranks)),
        type_(dice_.pick<DType>({DType::I8, DType::BF16, DType::F32, DType::I64})) {}

  Fusion make() {
    Shape shape(dice_.between(0, 4));
    int64_t room = dice_.pick<int>({60, 2000, 30000});
    for (const int dim : dice_.permutation(shape.size())) {
      shape[dim] = std::min<int64_t>(
          room,
          dice_.pick<int>({dice_.between(1, 6), 8 * dice_.between(1, 12), dice_.between(1, 300)}));
      room /= shape[dim];
      if (dice_.one_in(60)) shape[dim] = 0;
    }
    const bool first_is_writable = dice_.one_in(4);
    const Value first = first_is_writable ? writable_input(shape, type_) : input(shape, type_);
    Value value = first;
    for (int step = dice_.between(1, 6); step > 0; --step) {
      const Value next = reduces_ && dice_.one_in(2)
                             ? (dice_.one_in(4) ? transform(value) : reduce(value))
                             : apply(value);
      if (product(shape_of(next)) <= 100000 && next.shape().size() <= 6) value = next;
      if (dice_.one_in(8))
        value =
            copy(value).pin(dice_.layout(dice_.one_in(3) ? other_mesh_ : mesh_, shape_of(value)));
      if (dice_.one_in(8)) fusion_.output(formatted("early{}", step), value = copy(value));
    }
    const Shape last = shape_of(value);
    Layout layout = dice_.one_in(2) ? dice_.layout(mesh_, last) : Layout();
    if (dice_.one_in(4)) layout.order = dice_.permutation(last.size());
    if (reduces_ && dice_.one_in(4)) make_partial(layout);
    if (dice_.one_in(6)) layout.halo.assign(last.size(), 1);
    if (!dice_.one_in(4)) {
      fusion_.output("result", with_halo_filled(value, layout), layout);
    } else if (first_is_writable && size_of(value.type()) <= size_of(type_) && dice_.one_in(2)) {
      layout.partial.clear();
      fusion_.output_into("result", copy(value), first, layout);
    } else if (first_is_writable && last == shape && value.type() == type_) {
      fusion_.output_into("result", value, first);
    } else {
      const Value old = writable_input(last, value.type());
      fusion_.output_into("result", dice_.one_in(2) ? update(old, value) : maximum(value, old),
                          old);
    }
    return fusion_;
  }

 private:
  static Shape shape_of(const Value& value) { return values_of(value.shape()); }

  Value input(const Shape& shape, DType type, bool holds_ids = false) {
    Layout layout = dice_.layout(mesh_, shape);
    if (dice_.one_in(4)) layout.splits.assign(shape.size(), {});
    if (reduces_ && !holds_ids && type != DType::BF16 && dice_.one_in(6)) make_partial(layout);
    if (dice_.one_in(3)) layout.offset = dice_.between(1, 9);
    if (dice_.one_in(3)) {
      // A view: permuted, with gaps, expanded or reversed.
      layout.order.clear();
      layout.strides.resize(shape.size());
      int64_t stride = dice_.one_in(6) ? 2 : 1;
      for (const int dim : dice_.permutation(shape.size())) {
        const int sign = dice_.one_in(8) ? 0 : dice_.one_in(4) ? -1 : 1;
        layout.strides[dim] = sign * stride;
        if (sign < 0) layout.offset = layout.offset + stride * shape[dim];
        stride *= shape[dim] + (dice_.one_in(3) ? dice_.between(1, 4) : 0);
      }
    }
    return fusion_.input(formatted("in{}", inputs_++), type, to_sizes(shape), layout);
  }

  Value writable_input(const Shape& shape, DType type) {
    Layout layout = dice_.layout(mesh_, shape);
    if (dice_.one_in(3)) layout.offset = dice_.between(1, 9);
    if (dice_.one_in(3)) layout.padding.assign(shape.size(), 1);
    return fusion_.input(formatted("in{}", inputs_++), type, to_sizes(shape), layout);
  }

  // Puts some of `from`, which has the same shape, elsewhere in `a`.
  Value update(const Value& a, const Value& from) {
    const Shape shape = shape_of(a);
    if (shape.empty() || product(shape) == 0) return from;
    const int dim = dice_.between(0, static_cast<int>(shape.size()) - 1);
    if (dice_.one_in(2))
      return update_slice(a, slice(from, dim, 0, dice_.between(0, static_cast<int>(shape[dim]))),
                          dim, input({}, DType::I32, true));
    const int count = dice_.between(1, 20);
    std::vector<Value> ids = {input({count}, DType::I32, true)};
    const Value rows = index_select(from, 0, input({count}, DType::I64, true));
    if (dim == 0) return index_put(a, ids, rows);
    ids = {reshape(ids[0], {count, 1}), input({shape[1]}, DType::I64, true)};
    return index_put(a, ids, rows);
  }

  Value with_halo_filled(const Value& a, const Layout& layout) {
    if (layout.halo.empty() || !layout.mesh || !layout.partial.empty()) return copy(a);
    std::vector<int> dims = sequence(layout.halo.size());
    std::erase_if(dims, [&](int dim) { return !gives_one_run(layout.splits[dim]); });
    return update_halo(a, dims, std::vector<bool>(dims.size(), dice_.one_in(2)));
  }

  // Ops along one dimension that are no reductions. The result is real again.
  Value transform(const Value& a) {
    const Shape shape = shape_of(a);
    if (shape.empty() || product(shape) == 0) return apply(a);
    const auto any_dim = [&] { return dice_.between(0, static_cast<int>(shape.size()) - 1); };
    const int dim = any_dim();
    const int other = any_dim();
    const int count = dice_.between(1, static_cast<int>(std::min<int64_t>(shape[dim], 9)));
    const Value wide = cast(a, DType::F64);
    switch (dice_.between(0, 6)) {
      case 0: return real(fft(fft(wide, dim), other));
      case 1: return imag(ifft(ifft(wide * complex(1, wide), dim), other));
      case 2: return irfft(rfft(wide, dim) * 2, other, count);
      case 3: return cumsum(a, dim, dice_.one_in(2));
      case 4: return is_floating(a.type()) ? topk(a, dim, count) : argtopk(a, dim, count);
      case 5: return grad(sum(roll(wide, dim, count) * wide, sequence(shape.size())), wide);
      default:
        return floordiv(cast(input(shape, DType::I8), DType::I64),
                        mod(cast(input(shape, DType::I8), DType::I64), 3) - 1) +
               a;
    }
  }

  Shape refactored(const Shape& shape) {
    Shape result;
    for (const int64_t size : shape) {
      const int64_t factor = std::gcd<int64_t>(size, dice_.pick<int>({2, 3, 4, 8}));
      if (!result.empty() && dice_.one_in(3)) {
        result.back() *= factor;
        result.push_back(size / factor);
      } else if (!result.empty() && dice_.one_in(2)) {
        result.back() *= size;
      } else {
        result.insert(result.end(), {size / factor, factor});
      }
      if (dice_.one_in(2)) std::erase(result, 1);
    }
    return result;
  }

  // Rounding may change which float is largest, so only exact values are asked for positions.
  Value reduce(const Value& a) {
    Shape shape = shape_of(a);
    if (shape.empty()) return apply(a);
    std::vector<int> dims = dice_.permutation(shape.size());
    dims.resize(dice_.one_in(2) ? 1 : dice_.between(1, static_cast<int>(dims.size())));
    const int dim = dims[0];
    const bool keep = dice_.one_in(2);
    if (product(shape) == 0) return sum(a, dims, keep);
    const bool is_exact = !is_floating(a.type());
    switch (dice_.between(0, 16)) {
      case 0: return sum(a, dims, keep);
      case 1: return max(a, dims, keep);
      case 2: return a - min(a, dims, true);
      case 3: return is_exact ? prod(a, dims, keep) : mean(abs(a), dims, keep);
      case 4: return var(cast(a, DType::F64), dims, keep);
      case 5: return is_exact ? argmax(a, dim) : max(abs(a), dims, keep);
      case 6: return is_exact ? argmin(a, dim) : sum(a * a, dims, keep);
      case 7:
        return softmax(cast(a, DType::F64) / (max(abs(cast(a, DType::F64)), {dim}, true) + 1), dim);
      case 8: return rms_norm(a, input({shape.back()}, type_), 1e-3);
      case 9: return layer_norm(cast(a, DType::F64), input({shape.back()}, type_), 2, 1e3);
      case 10:
        fusion_.output(formatted("beside{}", inputs_++), sum(abs(a), {dim}));
        return a + max(a, {-1}, true);
      case 13: return matmul(a, input({shape.back(), dice_.between(1, 40)}, type_));
      case 14: {
        const int64_t columns = dice_.between(1, 40);
        const Value w = input({columns, shape.back()}, type_);
        return linear(a, w, input({columns}, type_));
      }
      case 15:
        return shape.size() < 2 ? matmul(a, a) : matmul(transpose(a, -1, -2), input(shape, type_));
      case 16: return sum(a, dims, keep) * 3 - sum(input(shape, type_), dims, keep);
      case 11:
        shape.pop_back();
        return cross_entropy(cast(a, DType::F64), input(shape, DType::I64, true));
      default: {
        const Value ids = input({shape[dim]}, DType::I32, true);
        shape[dim] = dice_.between(1, 9);
        return index_add(cast(input(shape, type_), a.type()), dim, ids, a);
      }
    }
  }

  Value apply(const Value& a) {
    Shape shape = shape_of(a);
    if (shape.empty()) return broadcast_to(a, {dice_.between(1, 9)});
    const int dim = dice_.one_in(2) ? static_cast<int>(shape.size()) - 1
                                    : dice_.between(0, static_cast<int>(shape.size()) - 1);
    const int extent = static_cast<int>(shape[dim]);
    const auto amount = [&] {
      return dice_.pick<int>(
          {dice_.between(-extent - 1, extent + 1), 8 * dice_.between(0, 2), dice_.between(0, 3)});
    };
    switch (dice_.between(0, 13)) {
      case 0: return permute(a, dice_.permutation(shape.size()));
      case 1:
      case 2: return reshape(a, to_sizes(refactored(shape)));
      case 3: {
        const int start = amount();
        const int step = dice_.pick<int>({1, 1, 1, 1, 2, 3, -1, -2});
        return slice(a, dim, start, dice_.one_in(3) ? amount() : step * 1000, step);
      }
      case 4: {
        const int before = std::max(amount(), -extent / 2);
        return pad(a, dim, before, std::max(amount(), -extent / 2), 3);
      }
      case 5: {
        shape[dim] = std::abs(amount());
        const Value other =
            dice_.one_in(3) ? iota(fusion_, to_sizes(shape), dim, type_) : input(shape, type_);
        return cat(dice_.one_in(2) ? std::vector{a, other} : std::vector{other, a, -a}, dim);
      }
      case 6: return flip(a, dim);
      case 7: {
        const int shift = std::min(amount(), extent);
        const Value shifted = roll(a, dim, amount());
        return shifted + (dice_.one_in(2)                      ? a
                          : dice_.one_in(2) || shift < -extent ? roll(a, dim, shift)
                                                               : pad(a, dim, shift, -shift, 0));
      }
      case 8:
        return extent == 0 ? a
                           : index_select(a, dim,
                                          input(Shape(dice_.between(0, 2), dice_.between(1, 8)),
                                                DType::I64, true));
      case 9:
        shape[dim] = dice_.between(1, 9);
        return extent == 0 ? a : gather(a, dim, input(shape, DType::I32, true));
      case 10:
        shape.insert(shape.begin(), dice_.between(1, 3));
        return broadcast_to(a, to_sizes(shape));
      case 12: return update(a, dice_.one_in(2) ? -a : cast(input(shape, type_), a.type()));
      case 11: return a + cast(random_bits(fusion_, to_sizes(shape), 7), DType::I8);
      default:
        shape[dice_.between(0, static_cast<int>(shape.size()) - 1)] = 1;
        return a * input(shape, type_);
    }
  }

  bool reduces_;
  Dice dice_;
  Mesh mesh_, other_mesh_;
  DType type_;
  Fusion fusion_;
  int inputs_ = 0;
};

}  // namespace

std::string random_program(uint64_t seed, int ranks, bool reduces) {
  return ChainMaker(seed, ranks, reduces).make().to_string();
}

}  // namespace meshfuse

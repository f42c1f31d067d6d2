#include <cmath>
#include <format>

#include "meshfuse/error.h"
#include "meshfuse/nn.h"
#include "meshfuse/ops.h"

namespace meshfuse::nn {

// The largest of the scores plus Gumbel noise is a draw from their softmax, and needs no gathering.
Value sample(const Value& logits, const Sampling& sampling, const Operand& seed) {
  if (!(sampling.temperature >= 0) || sampling.top_k < 0 ||
      !(sampling.top_p > 0 && sampling.top_p <= 1)) {
    throw UsageError(std::format(
        "sample: temperature {} and top_k {} must be 0 or more, and top_p {} above 0 and at most 1",
        sampling.temperature, sampling.top_k, sampling.top_p));
  }
  // Below this the scores could overflow.
  constexpr double kColdest = 1e-20;
  if (sampling.temperature < kColdest) return argmax(logits, -1);
  const auto draw = [&](const Value& scores) {
    return argmax(scores - log(-log(uniform(Fusion::of(scores), scores.shape(), seed, DType::F32))),
                  -1);
  };
  const Value wide = cast(logits, DType::F32);
  if (sampling.top_k == 0 && sampling.top_p == 1) return draw(wide / sampling.temperature);
  std::vector<Size> shape = logits.shape();
  const Size count = sampling.top_k == 0 ? shape.back() : min(shape.back(), sampling.top_k);
  Value scores = topk(wide, -1, count) / sampling.temperature;
  if (sampling.top_p < 1) {
    const Value chances = softmax(scores, -1);
    scores = where(lt(pad(cumsum(chances, -1), -1, 1, -1), sampling.top_p), scores, -HUGE_VAL);
  }
  const Value place = draw(scores);
  shape.back() = 1;
  return reshape(gather(argtopk(wide, -1, count), -1, reshape(place, shape)), place.shape());
}

}  // namespace meshfuse::nn

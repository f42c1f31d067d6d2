#include "device/cuda/prelude.h"

#include <string_view>

namespace meshfuse {
namespace {

// Floats narrower than f32 are held as their bits: CUDA's headers for them double compile time.
constexpr std::string_view kTypes = R"(#define INLINE static __device__ __forceinline__
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
typedef u8 f8e4m3; typedef u8 f8e5m2; typedef u16 f16; typedef u16 bf16;
typedef float f32; typedef double f64;
struct c64 { f32 re, im; };
struct c128 { f64 re, im; };
)";

struct Helper {
  std::string_view name, source;
};

// A helper may use those above it.
constexpr Helper kHelpers[] = {
    // From sm_90 on a kernel is launched while the one before it drains, and waits here.
    {"follow_previous_kernel", R"(INLINE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
)"},
    {
        "Meeting",
#include "meeting_source.inc"
    },
    {"GpuProcessor", R"(struct GpuProcessor {
  static constexpr unsigned kEagerPolls = 256;
  INLINE i64 load(const i64& at) { return *(const volatile i64*)&at; }
  INLINE void store(i64& at, i64 value) { *(volatile i64*)&at = value; }
  INLINE i64 acquire(const i64& at) { i64 r; asm volatile("ld.acquire.sys.global.b64 %0, [%1];" : "=l"(r) : "l"(&at) : "memory"); return r; }
  INLINE void release(i64& at, i64 value) { asm volatile("st.release.sys.global.b64 [%0], %1;" :: "l"(&at), "l"(value) : "memory"); }
  INLINE void follow_loads(i64& at, i64 value) { asm volatile("st.relaxed.sys.global.b64 [%0], %1;" :: "l"(&at), "l"(value) : "memory"); }
  INLINE i64 nanoseconds() { i64 r; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(r)); return r; }
  INLINE bool is_called_off(const MeetingPlace& place) { return load(place.alarm->is_called_off) != 0; }
  INLINE void pause(i64) {}
};
)"},
    {"open_as_grid", R"(INLINE bool open_as_grid(const Meeting& meeting) {
  GpuProcessor processor;
  return __syncthreads_and(open_meeting(meeting, blockIdx.x == 0, threadIdx.x, blockDim.x, processor));
}
)"},
    // The last block to finish has acquired what the others did, and releases it to the peers. With
    // nothing to release, the block that opened waits for the others, which are all running.
    {"close_as_grid", R"(INLINE void close_as_grid(const Meeting& meeting, bool has_opened) {
  u32* const count = &meeting.place->blocks_done;
  const bool releases = !has_opened || !meeting.only_loads;
  bool closes = gridDim.x == 1;
  __syncthreads();
  if (threadIdx.x == 0 && !closes && releases) {
    u32 done;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(done) : "l"(count), "r"(gridDim.x - 1) : "memory");
    closes = done == gridDim.x - 1;
  } else if (threadIdx.x == 0 && !closes) {
    closes = blockIdx.x == 0;
    if (!closes) atomicAdd(count, 1);
    while (closes && *(volatile u32*)count < gridDim.x - 1) {}
    if (closes) *(volatile u32*)count = 0;
  }
  GpuProcessor processor;
  if (__syncthreads_or(closes)) close_meeting(meeting, releases, threadIdx.x, blockDim.x, processor);
}
)"},
    {"window_at", R"(template <class T> INLINE T* window_at(const i64* first, i32 peer) {
  T* const window = (T*)first[peer * (sizeof(PeerSlot) / sizeof(i64))];
  __builtin_assume(__isGlobal(window));
  return window;
}
)"},
    {"merge_bits", R"(template <class T> INLINE T merge_bits(T a, T b) {
  union { T value; u8 bytes[sizeof(T)]; } x = {a}, y = {b};
#pragma unroll
  for (int k = 0; k < sizeof(T); ++k) x.bytes[k] |= y.bytes[k];
  return x.value;
}
)"},
    // ptxas 13.0 drops the negation from min(min(a, -b), c) on sm_90, so it must not see a choice
    // between integers as a minimum or maximum.
    {"pick", R"(template <class T> INLINE T pick(bool first, T a, T b) {
  if constexpr (sizeof(T) == 8) return first ? a : b;
  u32 r;
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(r) : "r"(-(i32)first), "r"((i32)a), "r"((i32)b));
  return r;
}
)"},
    {"f16_to_f32",
     R"(INLINE f32 f16_to_f32(f16 a) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a)); return r; }
)"},
    // Rounding a pair is four times as fast as rounding one number.
    {"two_f16",
     R"(INLINE u32 two_f16(f32 low, f32 high) { u32 r; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r; }
)"},
    {"two_bf16",
     R"(INLINE u32 two_bf16(f32 low, f32 high) { u32 r; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r; }
)"},
    {"f32_to_f16", R"(INLINE f16 f32_to_f16(f32 a) { return two_f16(a, 0); }
)"},
    {"bf16_to_f32", R"(INLINE f32 bf16_to_f32(bf16 a) { return __uint_as_float((u32)a << 16); }
)"},
    {"f32_to_bf16", R"(INLINE bf16 f32_to_bf16(f32 a) { return two_bf16(a, 0); }
)"},
    {"f8e5m2_to_f32", R"(INLINE f32 f8e5m2_to_f32(u8 a) { return f16_to_f32(a << 8); }
)"},
    {"f8e4m3_to_f32", R"(INLINE f32 f8e4m3_to_f32(u8 a) {
  return (a & 127) == 127 ? __uint_as_float(0x7fffffff) : 256 * f16_to_f32((a & 128) << 8 | (a & 127) << 7);
}
)"},
    {"round_to_f8",
     R"(template <int fraction, int bias, u32 overflow> INLINE u8 round_to_f8(f32 a) {
  const u32 bits = __float_as_uint(a) & 0x7fffffff, drop = 23 - fraction;
  const u32 normal = ((bits + (1 << (drop - 1)) - 1 + (bits >> drop & 1)) >> drop) - ((127 - bias) << fraction);
  const u32 small = __float2uint_rn(fabs(a) * (1 << (bias - 1 + fraction)));
  return a != a ? 127 : __float_as_uint(a) >> 31 << 7 | min(bits < (128 - bias) << 23 ? small : normal, overflow);
}
)"},
    {"f32_to_f8e4m3", R"(INLINE u8 f32_to_f8e4m3(f32 a) { return round_to_f8<3, 7, 127>(a); }
)"},
    {"f32_to_f8e5m2", R"(INLINE u8 f32_to_f8e5m2(f32 a) { return round_to_f8<2, 15, 124>(a); }
)"},
    {"to_integer", R"(INLINE i64 to_integer(f32 a) { return a != a ? 0 : __float2ll_rz(a); }
INLINE i64 to_integer(f64 a) { return a != a ? 0 : __double2ll_rz(a); }
)"},
    // The hardware's 2^x and 1/x are each within two units in the last place.
    {"fast_exp", R"(INLINE f64 fast_exp(f64 a) { return exp(a); }
INLINE f32 fast_exp(f32 a) { f32 r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(a * 1.442695041f)); return r; }
)"},
    {"prefetch",
     R"(INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" :: "l"(p)); }
)"},
    // A sum makes -0 into 0, and any NaN into 0x7fffffff.
    {"ordinal",
     R"(INLINE i32 ordinal(f32 a) { const i32 w = __float_as_int(__fadd_rn(a, 0)); return w ^ (w >> 31 & 0x7fffffff); }
)"},
    {"sigmoid", R"(INLINE f64 sigmoid(f64 a) { return 1 / (1 + exp(-a)); }
INLINE f32 sigmoid(f32 a) { f32 r; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(1 + fast_exp(-a))); return r; }
)"},
    {"maximum",
     R"(INLINE f64 maximum(f64 a, f64 b) { return a > b || a != a || (a == b && __double2hiint(b) < 0) ? a : b; }
INLINE f32 maximum(f32 a, f32 b) { f32 r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
)"},
    {"minimum",
     R"(INLINE f64 minimum(f64 a, f64 b) { return a < b || a != a || (a == b && __double2hiint(a) < 0) ? a : b; }
INLINE f32 minimum(f32 a, f32 b) { f32 r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
)"},
    {"complex_mul", R"(template <class C> INLINE C complex_mul(C a, C b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
)"},
    {"complex_div", R"(template <class C> INLINE C complex_div(C a, C b) {
  const auto scale = fmax(fabs(b.re), fabs(b.im));
  if (scale == 0) return {a.re / scale, a.im / scale};
  const auto re = b.re / scale, im = b.im / scale, norm = b.re * re + b.im * im;
  return {(a.re * re + a.im * im) / norm, (a.im * re - a.re * im) / norm};
}
)"},
    {"integer_power", R"(template <class U, class T> INLINE U integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  U result = 1;
  for (U factor = base, rest = exponent; rest != 0; rest /= 2, factor *= factor) if (rest % 2) result *= factor;
  return result;
}
)"},
    {"real_mod", R"(template <class T> INLINE T real_mod(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
)"},
    {"real_floordiv", R"(template <class T> INLINE T real_floordiv(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b), whole = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return whole == 0 ? copysign((T)0, a / b) : whole;
}
)"},
    {"search", R"(INLINE i32 search(const i64* entries, i32 count, i32 key) {
  i32 last = 0;
  for (; count > 1; count -= count / 2) if (entries[last + count / 2] <= key) last += count / 2;
  return last;
}
)"},
    {"wrap_id", R"(INLINE i64 wrap_id(i64 id, i64 extent) {
  const u64 position = id < 0 ? id + extent : id;
  return position < (u64)extent ? position : -1;
}
)"},
    {"philox", R"(INLINE u32 philox(u64 seed, u64 counter, i32 word) {
  u32 a = counter, b = counter >> 32, c = 0, d = 0;
#pragma unroll
  for (u32 round = 0; round < 10; ++round) {
    const u64 first = (u64)a * 0xD2511F53, second = (u64)c * 0xCD9E8D57;
    a = (u32)(second >> 32) ^ b ^ ((u32)seed + round * 0x9E3779B9);
    c = (u32)(first >> 32) ^ d ^ ((u32)(seed >> 32) + round * 0xBB67AE85);
    b = second;
    d = first;
  }
  return word & 2 ? (word & 1 ? d : c) : (word & 1 ? b : a);
}
)"},
    {"shuffle",
     R"(template <class T> INLINE T shuffle(T a, int bits) { return __shfl_xor_sync(~0u, a, bits); }
template <> __device__ __forceinline__ c64 shuffle(c64 a, int bits) { return {shuffle(a.re, bits), shuffle(a.im, bits)}; }
template <> __device__ __forceinline__ c128 shuffle(c128 a, int bits) { return {shuffle(a.re, bits), shuffle(a.im, bits)}; }
)"},
    {"in_block", R"(template <class T> INLINE T* in_block(T* own, u32 block) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block));
  return other;
}
)"},
    {"realign", R"(template <int size> INLINE uint4 realign(uint4 a, uint4 b, u32 elements) {
  const u32 bytes = elements * size;
  u32 w[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
  for (int k = 0; k < 6; ++k) w[k] = bytes & 8 ? w[k + 2] : w[k];
#pragma unroll
  for (int k = 0; k < 5; ++k) w[k] = bytes & 4 ? w[k + 1] : w[k];
#pragma unroll
  for (int k = 0; k < 4 && size < 4; ++k) w[k] = __funnelshift_r(w[k], w[k + 1], 8 * bytes);
  return {w[0], w[1], w[2], w[3]};
}
)"},
    {"load_line", R"(#define LOAD_LINE "ld.global.L2::128B"
INLINE u16 load_line(const u16* at) { u16 r; asm volatile(LOAD_LINE ".u16 %0, [%1];" : "=h"(r) : "l"(at) : "memory"); return r; }
INLINE u32 load_line(const u32* at) { u32 r; asm volatile(LOAD_LINE ".u32 %0, [%1];" : "=r"(r) : "l"(at) : "memory"); return r; }
INLINE uint2 load_line(const uint2* at) { uint2 r; asm volatile(LOAD_LINE ".v2.u32 {%0, %1}, [%2];" : "=r"(r.x), "=r"(r.y) : "l"(at) : "memory"); return r; }
INLINE uint4 load_line(const uint4* at) { uint4 r; asm volatile(LOAD_LINE ".v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "l"(at) : "memory"); return r; }
)"},
    {"Lanes", R"(template <class T, class V> union Lanes { V all; T at[sizeof(V) / sizeof(T)]; };
)"},
    {"load_lanes",
     R"(template <class V, class T, class I, class J> INLINE V load_lanes(const T* from, I head, J tail) {
  constexpr int width = sizeof(V) / sizeof(T);
  // A loop over words takes less code and fewer registers.
  if constexpr (width > 4 && sizeof(V) == 16) {
    uint4 words = {};
#pragma unroll 1
    for (int k = 0; k < width; k += width / 4) words = {words.y, words.z, words.w, load_lanes<u32>(from + k, head + k, tail - k)};
    return words;
  } else {
    Lanes<T, V> lanes = {};
#pragma unroll
    for (int k = 0; k < width; ++k) if (head >= -k && tail >= k) lanes.at[k] = from[k];
    return lanes.all;
  }
}
)"},
    // Each store of part of a sector is slow, so bytes go in as few words as can be.
    {"store_word",
     R"(template <class W> INLINE void store_word(void* to, uint4 value, i32& at, i32 end) {
  if (at + (i32)sizeof(W) > end) return;
  *(W*)((u8*)to + at) = ((u64)(at & 8 ? value.w : value.y) << 32 | (at & 8 ? value.z : value.x)) >> (at & 7) * 8;
  at += sizeof(W);
}
)"},
    {"store_lanes",
     R"(template <class V, class T, class I, class J> INLINE void store_lanes(T* to, V value, I head, J tail) {
  constexpr int width = sizeof(V) / sizeof(T);
  if (head >= 0 && tail >= width - 1) { *(V*)to = value; return; }
  if (head <= -width || tail < 0) return;
  if constexpr (sizeof(T) == 1 && sizeof(V) == 16) {
    i32 at = head < 0 ? -head : 0;
    const i32 end = tail < width ? tail + 1 : 16;
    if (at & 1) store_word<u8>(to, value, at, end);
    if (at & 2) store_word<u16>(to, value, at, end);
    if (at & 4) store_word<u32>(to, value, at, end);
    store_word<u64>(to, value, at, end);
    store_word<u32>(to, value, at, end);
    store_word<u16>(to, value, at, end);
    store_word<u8>(to, value, at, end);
  } else {
    const Lanes<T, V> lanes = {value};
#pragma unroll
    for (int k = 0; k < width; ++k) if (head >= -k && tail >= k) to[k] = lanes.at[k];
  }
}
)"},
    {"copy_async", R"(template <class V> INLINE void copy_async(void* to, const void* from) {
  const u32 place = (u32)__cvta_generic_to_shared(to);
  if constexpr (sizeof(V) == 16) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" :: "r"(place), "l"(from) : "memory");
  else if constexpr (sizeof(V) >= 4) asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(place), "l"(from), "n"((int)sizeof(V)) : "memory");
  else *(V*)to = *(const V*)from;
}
)"},
    {"copy_lanes",
     R"(template <class V, class T, class I, class J> INLINE void copy_lanes(T* to, const T* from, I head, J tail) {
  constexpr int width = sizeof(V) / sizeof(T);
  if (head >= 0 && tail >= width - 1) return copy_async<V>(to, from);
#pragma unroll 1
  for (int k = 0; k < width; ++k) if (head >= -k && tail >= k) to[k] = from[k];
}
)"},
};

}  // namespace

std::string prelude_for(const std::string& code) {
  std::string helpers;
  for (auto helper = std::rbegin(kHelpers); helper != std::rend(kHelpers); ++helper) {
    if (code.contains(helper->name) || helpers.contains(helper->name)) {
      helpers.insert(0, helper->source);
    }
  }
  return std::string(kTypes) + helpers;
}

}  // namespace meshfuse

// What CUDA gives a kernel without any #include, for a host compiler. It has no #include either,
// since reading <cmath> would take longer than compiling the kernel.
#define __global__
#define __device__ static

static __thread struct { unsigned x; } blockIdx, blockDim, threadIdx;

#define UNARY(name) \
    static inline float name(float x) { return __builtin_##name##f(x); } \
    static inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    static inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
    static inline double name(double a, double b) { return __builtin_##name(a, b); }
#define TEST(name) \
    static inline bool name(float x) { return __builtin_##name(x); } \
    static inline bool name(double x) { return __builtin_##name(x); }

// In a namespace, so that these do not clash with the C library's functions, which they call.
namespace device {
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(fabs) UNARY(erf) UNARY(erfc)
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(copysign)
TEST(isnan) TEST(isinf) TEST(isfinite) TEST(signbit)

static inline double normcdf(double x) { return __builtin_erfcl(-x / __builtin_sqrtl(2)) / 2; }
static inline float normcdf(float x) { return normcdf((double)x); }

static inline float __int_as_float(int bits) {
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}
}

// A misaligned load is a fault on a GPU, and merely slow on the host. -fsanitize=alignment calls this on one.
static __thread int misaligned;
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void*, void*) {
    misaligned++;
}

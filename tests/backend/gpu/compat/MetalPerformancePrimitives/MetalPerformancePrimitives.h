// A model of matmul2d on registers, C += A B^T, for the strict check and the emulator. It encodes
// our reading of Apple's rules.
#pragma once
#include <metal_stdlib>

namespace metal {

struct execution_simdgroup {};

template <class T>
struct without_address_space {
  typedef T type;
};
#ifdef __OPENCL_CPP_VERSION__
template <class T>
struct without_address_space<thread T> {
  typedef T type;
};
#endif
template <class T>
using remove_addrspace_t = typename without_address_space<T>::type;

}  // namespace metal

namespace mpp::tensor_ops {

// The check's C++17 has no struct template arguments, so a function of the same name says whether
// the shape is the one that is modelled.
struct matmul2d_descriptor {
  enum class mode { multiply, multiply_accumulate };
};
constexpr bool matmul2d_descriptor(int m, int n, int k, bool transpose_left, bool transpose_right,
                                   bool relaxed, matmul2d_descriptor::mode mode) {
  return m == 16 && n == 16 && k == 32 && !transpose_left && transpose_right && relaxed &&
         mode == decltype(mode)::multiply_accumulate;
}

template <class T, int Capacity>
struct Cooperative {
  T held[Capacity];
  MSL_FN Cooperative() {
    for (T& value : held) value = T(__builtin_nanf(""));  // Apple promises no zeros
  }
  MSL_FN T& operator[](int i) { return held[i]; }
};

template <bool Modelled, class Scope>
struct matmul2d {
  static_assert(Modelled, "only accumulating 16 x 16 x 32 A B^T is modelled");
  static_assert(metal::is_same<Scope, metal::execution_simdgroup>::value,
                "register operands need a single simdgroup");

  template <class A, class B, class C>
  MSL_FN Cooperative<A, 16> get_left_input_cooperative_tensor() {
    return {};
  }
  template <class A, class B, class C>
  MSL_FN Cooperative<B, 16> get_right_input_cooperative_tensor() {
    return {};
  }
  template <class A, class B, class C>
  MSL_FN Cooperative<C, 8> get_destination_cooperative_tensor() {
    return {};
  }

  MSL_FN void run(Cooperative<bfloat, 16>& a, Cooperative<bfloat, 16>& b, Cooperative<float, 8>& c,
                  int site = __builtin_LINE()) {
    struct Held {
      Cooperative<bfloat, 16> a, b;
      Cooperative<float, 8> c;
    };
    const Held mine{a, b, c};
    c = ((Held*)metal::emulate_together(&mine, sizeof mine, site,
                                        metal::kMultiply16))[metal::emulated_lane()]
            .c;
  }
};

}  // namespace mpp::tensor_ops

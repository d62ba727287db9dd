// Two source files of one library: compiled with UNIT=1 and with UNIT=2.
#include <hip/hip_runtime.h>

#include <cassert>

#if UNIT == 2
// This moves the code, and with OWN_STRINGS the strings too.
extern "C" __global__ void extra(int *out) {
#ifdef OWN_STRINGS
    printf("only in the second file %d\n", *out);
#endif
    *out = 0;
}
#endif

template <class T> __global__ void shared(T *out) {
    assert(*out < 10);
    printf("shared %d\n", ++*out);
}
template __global__ void shared(int *);

template <class T> static __global__ void local(T *out) {
    assert(*out < 10);
    printf("local %d\n", ++*out);
}
template __global__ void local(int *);

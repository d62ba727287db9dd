// OpenCL's printf, with the one function of the device library that it calls.
global char *__printf_alloc(uint size) {
    global uint *buffer = ((global uint *constant *)__builtin_amdgcn_implicitarg_ptr())[9];
    uint used = __atomic_load_n(buffer, __ATOMIC_RELAXED);
    do {
        if (8 + used + size > buffer[1]) return 0;
    } while (!__atomic_compare_exchange_n(buffer, &used, used + size, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return (global char *)buffer + 8 + used;
}

kernel void say(int value) { printf("%d\n", value); }

kernel void say_later(global int *go, int value) {
    while (!__atomic_load_n(go, __ATOMIC_ACQUIRE)) {}
    printf("%d\n", value);
}

// Each record takes 516 bytes. With a precision of 0, a zero is printed as nothing.
kernel void flood(int count) {
    long16 zeros = 0;
    for (int i = 0; i < count; i++) printf("%.0v16ld%.0v16ld%.0v16ld%.0v16ld", zeros, zeros, zeros, zeros);
}

kernel void say_less(int value) { printf("%d\n", value, 2.5f, "unused"); }

kernel void say_words(void) {
    printf("%s=%d %s=%d\n", "rows", 100, "columns", 200);
    printf("%s %s %d %s%s\n", "abcd", "hello", 1, "", "wxyz");
    printf("%s %v3hld\n", "axis", (int3)(1, 2, 3));
    printf("%s %v3hld\n", "plane", (int3)(1, 2, 3));
}

// Takes room for a record that it never writes.
kernel void abandon(void) { __printf_alloc(8); }

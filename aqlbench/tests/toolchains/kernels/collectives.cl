// OpenCL 2.0. Apart from the rest, since clang cannot compile these functions for RDNA at -O0.
global int bias = 5;

static int read_anywhere(const int *pointer) { return *pointer; }

kernel void collectives(global const int *in, global int *out) {
    size_t i = get_global_linear_id();
    int value = read_anywhere(&in[i]);
    out[3 * i] = work_group_reduce_add(value);
    out[3 * i + 1] = work_group_scan_inclusive_add(value);
    out[3 * i + 2] = work_group_broadcast(read_anywhere(&value), 3) + bias;
}

// OpenCL 1.2, which 2.0 takes too.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void math(global const float *in, global float *out) {
    size_t i = get_global_id(0);
    float x = in[i];
    float8 row = (float8)(sin(x), exp(x), log(x), pow(x, 1.5f), tanh(x), rsqrt(x),
                          (float)atan2((double)x, 3.0), (float)(exp((double)x) / sqrt((double)x)));
    ((global float8 *)out)[i] = row;
}

kernel void transpose(global const int *in, global int *out) {
    local int tile[8][9];
    size_t x = get_local_id(0), y = get_local_id(1);
    tile[y][x] = in[get_global_id(1) * get_global_size(0) + get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[(get_group_id(0) * 8 + y) * get_global_size(1) + get_group_id(1) * 8 + x] = tile[x][y];
}

kernel void histogram(global const int *in, global int *bins) {
    local int counts[16];
    size_t lane = get_local_id(0);
    if (lane < 16) counts[lane] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&counts[in[get_global_id(0)] % 16]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < 16) atomic_add(&bins[lane], counts[lane]);
}

kernel void through_half(global const float *in, global float *out) {
    out[get_global_id(0)] = fabs((half)in[get_global_id(0)]);
}

kernel void greet(void) {
    uint i = get_global_id(0);
    if (i % 25 == 0) printf("item %3u %s %+.2f %v4hld\n", i, "of many", i / 8.0f, (int4)(i, 1, -2, 3));
}

kernel void shapes(void) {
    printf("%v2hhd %.1v3hlf %v4hx | %c: %ld %g [%s]\n", (char2)(-1, 2), (float3)(0.5f, 1.5f, 2.5f),
           (ushort4)(255, 2, 3, 4), 'x', -5000000000L, 1e100, "");
    printf("%s %d\n", "four", 7);
}

#if __OPENCL_C_VERSION__ >= 200
// The last workgroup may be smaller than the others.
kernel void sizes(global int4 *out) {
    out[get_global_id(0)] = (int4)(get_local_size(0), get_enqueued_local_size(0), get_num_groups(0), get_global_size(0));
}
#endif

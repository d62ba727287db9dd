// 128 live values for each thread.
#include "case.h"
K {
    u32 v[128], sum = 0;
    for (int j = 0; j < 128; j++) v[j] = j + scratch[j];
    for (u32 round = 0; round < 200 + scratch[0]; round++)
#pragma unroll
        for (int j = 0; j < 128; j++) v[j] = v[j] * v[(j + 1) % 128] + round;
    for (int j = 0; j < 128; j++) sum |= v[j] | 1;
    out[ID] = sum & 1 | (sum == 12345);
    scratch[128 + ID] = sum;
}

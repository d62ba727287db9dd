// CUB's device-wide algorithms, in three parts that compile side by side.
#include "workload.h"

static size_t room = 4 * WORDS;

#if defined(REDUCTIONS)
#include <cub/device/device_adjacent_difference.cuh>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>

WORKLOAD(sum) { return cub::DeviceReduce::Sum(scratch, room, in, out, WORDS, stream); }

WORKLOAD(histogram) {
    auto samples = reinterpret_cast<unsigned char *>(in);
    return cub::DeviceHistogram::HistogramEven(scratch, room, samples, out, 257, 0, 256, 4 * WORDS,
                                               stream);
}

WORKLOAD(differences) {
    return cub::DeviceAdjacentDifference::SubtractLeftCopy(scratch, room, in, out, WORDS,
                                                           cuda::std::minus<>(), stream);
}

#elif defined(SCANS)
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

struct IsOdd {
    __device__ bool operator()(u32 value) const { return value & 1; }
};

WORKLOAD(prefix_sums) { return cub::DeviceScan::InclusiveSum(scratch, room, in, out, WORDS, stream); }

WORKLOAD(select_odd) {
    return cub::DeviceSelect::If(scratch, room, in, out + 64, out, WORDS - 64, IsOdd(), stream);
}

#elif defined(SORTS)
#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

WORKLOAD(radix_sort) {
    return cub::DeviceRadixSort::SortKeys(scratch, room, in, out, WORDS / 2, 0, 32, stream);
}

WORKLOAD(merge_sort) {
    return cub::DeviceMergeSort::SortKeys(scratch, room, in, WORDS / 2, cuda::std::less<>(), stream);
}
#endif
